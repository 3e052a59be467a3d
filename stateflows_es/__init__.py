"""Event-sourced UML state machines, activities, entities and actions on Kafka, exactly once."""

from stateflows_es.app import App
from stateflows_es.behaviors.actions.action import Action
from stateflows_es.behaviors.activities.activity import Activity
from stateflows_es.behaviors.activities.building import Scope
from stateflows_es.behaviors.activities.nodes import Node
from stateflows_es.behaviors.context import Context
from stateflows_es.behaviors.entities.entity import Entity
from stateflows_es.behaviors.hooks import Step, per_event
from stateflows_es.behaviors.machines.machine import StateMachine
from stateflows_es.behaviors.machines.vertices import State
from stateflows_es.behaviors.policy import Retry
from stateflows_es.behaviors.projections import Transaction, Turn
from stateflows_es.behaviors.resources import Resource
from stateflows_es.behaviors.sources import Record
from stateflows_es.client.client import Client, Handle
from stateflows_es.model.calls import Aborted
from stateflows_es.model.errors import DefinitionError, OutcomeUnknown, StateflowsError
from stateflows_es.model.events import ActivityStreamFailure, ChildFinalized, Event, Request, Startup
from stateflows_es.model.fields import FieldState
from stateflows_es.model.keys import Target
from stateflows_es.model.results import Info, Refused, Result
from stateflows_es.model.statuses import Lifecycle, Status
from stateflows_es.model.tokens import TokensInput
from stateflows_es.worker import Worker

__all__ = [
    "Aborted",
    "Action",
    "Activity",
    "ActivityStreamFailure",
    "App",
    "ChildFinalized",
    "Client",
    "Context",
    "DefinitionError",
    "Entity",
    "Event",
    "FieldState",
    "Handle",
    "Info",
    "Lifecycle",
    "Node",
    "OutcomeUnknown",
    "Record",
    "Refused",
    "Request",
    "Resource",
    "Result",
    "Retry",
    "Scope",
    "Startup",
    "State",
    "StateMachine",
    "StateflowsError",
    "Status",
    "Step",
    "Target",
    "TokensInput",
    "Transaction",
    "Turn",
    "Worker",
    "per_event",
]
