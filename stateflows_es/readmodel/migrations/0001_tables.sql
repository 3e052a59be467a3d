-- docs/read-model.md describes these. A released migration never changes: add the next number.

CREATE TABLE deployment (
    prefix text NOT NULL,
    journal_id text NOT NULL,
    format integer NOT NULL
);

CREATE TABLE projectors (
    name text PRIMARY KEY,
    expires timestamptz NOT NULL
);

CREATE TABLE positions (
    partition integer PRIMARY KEY,
    position bigint NOT NULL DEFAULT 0,
    -- The snapshots have supplied the state up to here, so earlier records add only history.
    state_from bigint NOT NULL DEFAULT 0,
    -- No record is missing from here on.
    history_from bigint NOT NULL DEFAULT 0,
    time timestamptz,
    error text
);

-- A stage is one combination of the five columns after it.
CREATE TABLE census (
    partition integer NOT NULL,
    stage bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    behavior text COLLATE "C" NOT NULL,
    status text NOT NULL,
    version integer NOT NULL,
    states text[] NOT NULL,
    instances bigint NOT NULL,
    PRIMARY KEY (stage, partition)
) WITH (fillfactor = 50);
CREATE INDEX census_by_tenant ON census USING hash (tenant);

CREATE TABLE stored_instances (
    key text COLLATE "C" PRIMARY KEY,
    long_key text,
    partition integer NOT NULL,
    -- Null for one that is stored for its revision alone.
    stage bigint,
    -- Lets one statement write a row and correct the census.
    former_stage bigint,
    revision bigint NOT NULL,
    created timestamptz,
    updated timestamptz,
    data jsonb NOT NULL,
    stored bytea
);
-- The order is that of "C". Under its other name the planner cannot walk the primary key in search of a rare stage.
CREATE INDEX instances_by_stage ON stored_instances (stage, key COLLATE "POSIX");

-- Instances' other stored records, as the journal has them.
CREATE TABLE stored_records (
    key text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    item text COLLATE "C" NOT NULL,
    partition integer NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    behavior text COLLATE "C" NOT NULL,
    open_as text,
    name bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (key, kind, item)
);
CREATE INDEX open_events ON stored_records (key, kind, item) WHERE open_as IS NOT NULL;

CREATE TABLE journal (
    key text COLLATE "C" NOT NULL,
    long_key text,
    partition integer NOT NULL,
    position bigint NOT NULL,
    -- Null, like the next five, in a record that is no turn.
    revision bigint,
    time timestamptz,
    type text,
    status text,
    states text[],
    data jsonb,
    record bytea NOT NULL,
    -- The stored instance after this record, for one of every so many patches.
    image bytea,
    -- Whether this row alone gives the stored instance.
    is_anchor boolean NOT NULL,
    PRIMARY KEY (key, position)
);
CREATE INDEX journal_in_order ON journal (partition, position);

CREATE TABLE dead_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    key text COLLATE "C" NOT NULL,
    long_key text,
    partition integer NOT NULL,
    letter bigint NOT NULL,
    time timestamptz NOT NULL,
    type text,
    event_id text,
    status text NOT NULL,
    error text NOT NULL,
    version integer NOT NULL,
    origin text NOT NULL,
    data jsonb,
    closed_as text,
    closed timestamptz
);
CREATE UNIQUE INDEX open_letters ON dead_letters (key, letter) WHERE closed_as IS NULL;

CREATE TABLE projections (
    name text PRIMARY KEY,
    setup text NOT NULL,
    relations text[] NOT NULL,
    -- By partition, which counts from 0 where an array counts from 1.
    positions bigint[] NOT NULL,
    error text
);

CREATE VIEW instances AS
SELECT i.key, i.long_key, c.tenant, c.behavior, split_part(coalesce(i.long_key, i.key), '/', 4) AS name,
       c.status, c.version, i.revision, c.states, i.data, i.created, i.updated,
       (SELECT open_as FROM stored_records r WHERE r.key = i.key AND kind = 'paused') AS blocked,
       EXISTS (SELECT FROM stored_records r WHERE r.key = i.key AND kind = 'suspended') AS paused
FROM stored_instances i JOIN census c USING (stage, partition);

CREATE VIEW history AS
SELECT key, long_key, partition, position, revision, time, type, status, states, data
FROM journal WHERE revision IS NOT NULL;
