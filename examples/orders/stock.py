"""What is on the shelf, and how much of it is promised. There is one instance for each product."""

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from stateflows_es import Entity, Event


class Restock(Event):
    count: PositiveInt


class Reserve(Event):
    count: PositiveInt


class Unreserve(Event):
    count: PositiveInt


class Dispatch(Event):
    count: PositiveInt


class StockLevel(Event, retain=True):
    free: int


class Shelf(BaseModel):
    free: NonNegativeInt = 0
    reserved: NonNegativeInt = 0


stock = Entity("Stock", data=Shelf)


@stock.mutation(Restock)
def restock(shelf: Shelf, event: Restock) -> None:
    shelf.free += event.count


@stock.mutation(Reserve, when=lambda shelf, event: shelf.free >= event.count)
def reserve(shelf: Shelf, event: Reserve) -> None:
    shelf.free -= event.count
    shelf.reserved += event.count


@stock.mutation(Unreserve)
def unreserve(shelf: Shelf, event: Unreserve) -> None:
    shelf.reserved -= event.count
    shelf.free += event.count


@stock.mutation(Dispatch)
def dispatch(shelf: Shelf, event: Dispatch) -> None:
    shelf.reserved -= event.count


@stock.projection(StockLevel, publish=True)
def level(shelf: Shelf) -> StockLevel:
    return StockLevel(free=shelf.free)
