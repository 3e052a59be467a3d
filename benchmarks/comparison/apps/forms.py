"""An instance of any size, whose fields are changed one at a time."""

from pydantic import BaseModel

from stateflows_es import App, Context, Event, StateMachine


class Fill(Event):
    fields: dict[str, str]


class Form(BaseModel):
    fields: dict[str, str] = {}


form = StateMachine("Form", data=Form, publish_info=False)


@form.state("Open", initial=True).on(Fill)
def fill(ctx: Context[Form], event: Fill) -> None:
    ctx.data.fields.update(event.fields)


app = App("forms", [form])
