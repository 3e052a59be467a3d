apiVersion: v2
name: stateflows
description: Runs a Stateflows ES app, with its workers, gateway and projector, on your own Kafka and PostgreSQL
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
