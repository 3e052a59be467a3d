"""The fines example, with a projection that would show any turn that it got twice or never."""

from collections import Counter

from stateflows_es._fines.app import Receipt, fine

from stateflows_es import App

app = App("fines", [fine])


@app.projection("takings", setup="CREATE TABLE takings (fine text PRIMARY KEY, payments int, cents bigint)")
async def add_up(sql, turns):
    payments, cents = Counter(), Counter()
    for turn in turns:
        for receipt in turn.published(Receipt):
            payments[turn.instance] += 1
            cents[turn.instance] += receipt.cents
    await sql.execute(
        """
        INSERT INTO takings AS t SELECT * FROM unnest($1::text[], $2::int[], $3::bigint[])
        ON CONFLICT (fine) DO UPDATE SET payments = t.payments + excluded.payments, cents = t.cents + excluded.cents
        """,
        list(payments),
        list(payments.values()),
        list(cents.values()),
    )
