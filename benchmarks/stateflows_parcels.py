"""The app of capacity.py and recovery.py. A parcel is scanned on its way, and its size stays the same."""

from pydantic import BaseModel

from stateflows_es import App, Context, Event, StateMachine


class Scan(Event):
    number: int


class Parcel(BaseModel):
    number: int = 0
    scans: int = 0
    address: str = ""


parcel = StateMachine("Parcel", data=Parcel)
announced = parcel.state("Announced", initial=True)
travelling = parcel.state("Travelling")


def address_of(number: int) -> str:
    return f"{number % 997} Street {number % 9973}, {number % 99991:05} Town"


def note_scan(ctx: Context[Parcel], scan: Scan) -> None:
    ctx.data.number, ctx.data.address = scan.number, address_of(scan.number)
    ctx.data.scans += 1


announced.on(Scan, to=travelling, do=note_scan)
travelling.on(Scan, do=note_scan)

app = App("parcels", [parcel])
