"""Keeps a stream's data storable at every moment, so that a bad value fails its own firing and no checkpoint."""

from typing import Any

from stateflows_es.behaviors.turn import Turn


def keep(holder: Turn) -> None:
    """Raises if the data cannot be stored, having put back what it was when it last could."""
    try:
        holder.stored_data = holder.store_data()
    except Exception:
        assert holder.data_codec is not None
        good = holder.data_codec.load(holder.stored_data)
        put_back(holder.data, good)
        try:
            holder.store_data()
        except Exception:  # What differs passes for equal.
            vars(holder.data).update(vars(good))
        raise


def put_back(data: Any, earlier: Any) -> None:
    """In place and only where they differ, since bodies that are waiting may hold the data or a part of it."""
    fields = vars(data)
    for name, value in vars(earlier).items():
        if name not in fields or type(fields[name]) is not type(value) or fields[name] != value:
            fields[name] = value
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        object.__setattr__(data, name, getattr(earlier, name))
