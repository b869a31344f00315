-- Store format 1; migrations.py adds later columns and tables. Multi-valued columns contain JSON.
-- Comments inside a statement are stored in sqlite_master, so they are part of the format.

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- One model on one data set in one configuration; `cell` is the configuration's index.
CREATE TABLE trials (
    id INTEGER PRIMARY KEY,
    cell INTEGER NOT NULL,
    model TEXT NOT NULL,
    is_control INTEGER NOT NULL,
    entry TEXT NOT NULL,  -- the model as entered: its endpoint, limits and price
    settings TEXT NOT NULL,
    task INTEGER NOT NULL REFERENCES tasks,
    episodes INTEGER NOT NULL,
    repeats INTEGER NOT NULL,
    scores_shown INTEGER,
    not_applicable TEXT,
    stopped TEXT,
    UNIQUE (cell, model, is_control)
);

-- The episodes that trials share.
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    pool INTEGER NOT NULL REFERENCES pools,
    data TEXT NOT NULL,
    reading TEXT NOT NULL,
    resolution_m REAL,
    queries_per_episode INTEGER NOT NULL,
    notes TEXT NOT NULL,
    shortcuts TEXT NOT NULL,
    audit TEXT NOT NULL
);

-- A data set under one noise condition: the profiles that tasks share.
CREATE TABLE pools (id INTEGER PRIMARY KEY, fingerprint TEXT NOT NULL UNIQUE);

CREATE TABLE profiles (
    pool INTEGER NOT NULL REFERENCES pools,
    profile INTEGER NOT NULL,
    peak REAL NOT NULL,
    amplitudes BLOB NOT NULL,  -- little-endian float32, as shares of the peak
    PRIMARY KEY (pool, profile)
);

CREATE TABLE episodes (
    task INTEGER NOT NULL REFERENCES tasks,
    number INTEGER NOT NULL,
    episode TEXT NOT NULL,  -- [classes, supports, support_classes, queries, truths]
    PRIMARY KEY (task, number)
) WITHOUT ROWID;

-- The part of a prompt that an episode's queries share.
CREATE TABLE prompts (
    id INTEGER PRIMARY KEY,
    system TEXT NOT NULL,
    shared TEXT NOT NULL,
    choices TEXT NOT NULL
);

-- Every call, including failed calls that a later invocation repeated.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    trial INTEGER NOT NULL REFERENCES trials,
    episode INTEGER NOT NULL,
    position INTEGER NOT NULL,
    started REAL NOT NULL,
    finish TEXT NOT NULL,
    cached INTEGER NOT NULL,
    cost_usd REAL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    queue_ms REAL NOT NULL,
    limit_ms REAL NOT NULL,
    connect_ms REAL NOT NULL,
    first_byte_ms REAL NOT NULL,
    body_ms REAL NOT NULL,
    backoff_ms REAL NOT NULL,
    throttled INTEGER NOT NULL,
    detail TEXT NOT NULL,
    attempts TEXT NOT NULL,
    prompt INTEGER NOT NULL REFERENCES prompts,
    query TEXT NOT NULL,
    citable TEXT NOT NULL,
    text TEXT NOT NULL,
    thinking TEXT NOT NULL
);

-- The latest outcome of each repeat of a query. A missing row counts as skipped.
CREATE TABLE answers (
    trial INTEGER NOT NULL REFERENCES trials,
    episode INTEGER NOT NULL,
    position INTEGER NOT NULL,
    repeat INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    choice INTEGER,  -- the place in the episode's classes; one past the last is "none of these"
    call INTEGER REFERENCES calls,
    offline_choice INTEGER,  -- the matcher's, or the baseline's
    confidence REAL,
    novelty REAL,
    cited TEXT NOT NULL,
    invented TEXT NOT NULL,
    laps TEXT NOT NULL,  -- {stage: [wait_ms, work_ms]}
    store_wait_ms REAL NOT NULL,
    stored_by INTEGER NOT NULL,  -- its row in commits
    explanation TEXT NOT NULL,
    PRIMARY KEY (trial, episode, position, repeat)
) WITHOUT ROWID;

-- The duration of each commit. The next commit writes it, so the last one may be missing.
CREATE TABLE commits (id INTEGER PRIMARY KEY, work_ms REAL NOT NULL);

-- Periodic samples of the pipeline's state. `launch` is the invocation's start time.
CREATE TABLE samples (launch REAL NOT NULL, time REAL NOT NULL, sample TEXT NOT NULL);
