-- Whatever a caller names is bytea, and is indexed by its hash, so it may hold any bytes and any number.

CREATE TABLE owners (id bigint PRIMARY KEY, lease interval NOT NULL, expires timestamptz NOT NULL);

-- Crash recovery empties an unlogged table, and need not change the server's start time.
CREATE UNLOGGED TABLE recovered (one boolean PRIMARY KEY DEFAULT true, at timestamptz NOT NULL);

-- A run is held while it has an owner. A commit changes no indexed column.
CREATE TABLE runs (
    key bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id bytea NOT NULL,
    status text,
    step bigint NOT NULL DEFAULT 0,
    owner bigint REFERENCES owners ON DELETE SET NULL,
    token bigint,
    released_by bigint,
    queue bytea,
    due timestamptz,
    claimed_at bigint,
    crashes bigint NOT NULL DEFAULT 0,
    reason bytea,
    is_aside boolean NOT NULL DEFAULT false,
    is_answered boolean NOT NULL DEFAULT false
) WITH (fillfactor = 80);
CREATE UNIQUE INDEX runs_by_id ON runs (sha256(id));
CREATE INDEX runs_by_owner ON runs (owner, token) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_due ON runs (sha256(queue), due) WHERE due IS NOT NULL AND owner IS NULL;

CREATE TABLE steps (
    run bigint,
    number bigint,
    token bigint NOT NULL,
    time timestamptz NOT NULL DEFAULT now(),
    is_snapshot boolean NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (run, number)
);

CREATE TABLE requests (
    run bigint NOT NULL,
    position bigint GENERATED ALWAYS AS IDENTITY,
    id bytea NOT NULL,
    request bytea NOT NULL,
    answer bytea,
    is_open boolean NOT NULL DEFAULT true
);
CREATE UNIQUE INDEX requests_by_id ON requests (run, sha256(id));

CREATE TABLE records (key bytea NOT NULL, value bytea NOT NULL);
CREATE UNIQUE INDEX records_by_key ON records (sha256(key));
CREATE INDEX records_by_prefix ON records (substr(key, 1, 1000));

-- Proof of a change that may leave no other trace, for a client that lost the reply.
CREATE TABLE receipts (token bigint PRIMARY KEY, expires timestamptz NOT NULL);
CREATE INDEX receipts_by_expiry ON receipts (expires);

CREATE FUNCTION announce() RETURNS void LANGUAGE sql AS $$ SELECT pg_notify(current_schema(), '') $$;

-- Renews a lease and reaps dead owners. False if this owner has been reaped.
CREATE FUNCTION beat(_owner bigint, _lease float8, _is_new boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _up timestamptz;
BEGIN
    -- A slow disk must not cost a lease. Whatever relies on a beat is later in the log, and flushes it.
    SET LOCAL synchronous_commit = off;
    IF _is_new THEN
        INSERT INTO owners VALUES (_owner, make_interval(secs => _lease), now());
    END IF;
    UPDATE owners SET expires = clock_timestamp() + lease WHERE id = _owner;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO recovered (at) VALUES (now()) ON CONFLICT DO NOTHING;
    SELECT greatest(at, pg_postmaster_start_time()) INTO _up FROM recovered;
    DELETE FROM owners WHERE id = ANY (ARRAY(
        SELECT id FROM owners WHERE expires < now() AND _up + lease < now() FOR UPDATE SKIP LOCKED));
    IF FOUND THEN
        PERFORM announce();
    END IF;
    DELETE FROM receipts WHERE token = ANY (ARRAY(
        SELECT token FROM receipts WHERE expires < now() LIMIT 10000 FOR UPDATE SKIP LOCKED));
    RETURN true;
END $$;

-- Frees the runs of holds that were dropped. A claim that never reached its caller is not a crash.
CREATE FUNCTION free_runs(_owners bigint[], _tokens bigint[], _runs bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _is_due boolean := false;
    _was_due boolean;
BEGIN
    FOR i IN 1 .. cardinality(_tokens) LOOP
        IF _runs[i] IS NULL THEN
            UPDATE runs SET owner = NULL, crashes = crashes - 1 WHERE owner = _owners[i] AND token = _tokens[i];
            _was_due := FOUND;
        ELSE
            UPDATE runs SET owner = NULL
            WHERE sha256(id) = sha256(_runs[i]) AND token = _tokens[i] AND owner IS NOT NULL
            RETURNING due IS NOT NULL INTO _was_due;
        END IF;
        _is_due := _is_due OR _was_due;
    END LOOP;
    IF _is_due THEN
        PERFORM announce();
    END IF;
END $$;

CREATE FUNCTION claim_runs(_owner bigint, _token bigint, _queues bytea[], _limit bigint, _max_crashes bigint)
RETURNS SETOF runs LANGUAGE plpgsql SET enable_bitmapscan = off AS $$
DECLARE
    _key bigint;
BEGIN
    FOR _key IN
        SELECT free.key FROM (SELECT DISTINCT unnest(_queues) AS name) AS wanted, LATERAL (
            SELECT key, due FROM runs
            WHERE sha256(queue) = sha256(wanted.name) AND due <= now() AND owner IS NULL
                AND CASE WHEN claimed_at IS NULL THEN 0 WHEN step > claimed_at THEN 1 ELSE crashes + 1 END <= _max_crashes
            ORDER BY due LIMIT _limit FOR UPDATE SKIP LOCKED
        ) AS free ORDER BY free.due LIMIT _limit
    LOOP
        RETURN QUERY UPDATE runs SET owner = _owner, token = _token, is_answered = false, claimed_at = step,
            crashes = CASE WHEN claimed_at IS NULL THEN 0 WHEN step > claimed_at THEN 1 ELSE crashes + 1 END
        WHERE key = _key RETURNING *;
    END LOOP;
END $$;

CREATE FUNCTION commit_step(
    _run bigint, _token bigint, _number bigint, _is_snapshot boolean, _data bytea, _status text,
    _opened bytea[], _requests bytea[], _closed bytea[]
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE runs SET step = _number, status = _status
    WHERE key = _run AND token = _token AND owner IS NOT NULL AND step IN (0, _number - 1);
    IF NOT FOUND THEN
        -- It is there already if only the reply was lost.
        RETURN EXISTS (SELECT FROM steps WHERE run = _run AND number = _number AND token = _token AND data = _data);
    END IF;
    INSERT INTO steps (run, number, token, is_snapshot, data) VALUES (_run, _number, _token, _is_snapshot, _data);
    FOR i IN 1 .. cardinality(_opened) LOOP
        INSERT INTO requests (run, id, request) VALUES (_run, _opened[i], _requests[i]);
    END LOOP;
    FOR i IN 1 .. cardinality(_closed) LOOP
        UPDATE requests SET is_open = false WHERE run = _run AND sha256(id) = sha256(_closed[i]);
    END LOOP;
    RETURN true;
END $$;

CREATE FUNCTION release_run(_run bigint, _token bigint, _how text, _pause float8, _reason bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r runs;
BEGIN
    SELECT * INTO r FROM runs WHERE key = _run AND token = _token AND owner IS NOT NULL FOR UPDATE;
    IF NOT FOUND THEN
        RETURN EXISTS (SELECT FROM runs WHERE key = _run AND released_by = _token);
    END IF;
    IF _how = 'done' OR r.queue IS NULL THEN
        r.queue := NULL; r.due := NULL; r.reason := NULL; r.is_aside := false;
    ELSIF _how = 'aside' THEN
        r.due := NULL; r.reason := _reason; r.is_aside := true;
    ELSIF r.is_aside THEN
        NULL;
    ELSIF _how = 'crashed' THEN
        r.due := now() + make_interval(secs => _pause); r.reason := _reason;
    ELSE
        r.due := CASE WHEN r.is_answered THEN r.due ELSE now() + make_interval(secs => _pause) END;
        r.claimed_at := NULL; r.reason := NULL; r.is_answered := false;
    END IF;
    UPDATE runs SET owner = NULL, released_by = _token, queue = r.queue, due = r.due, claimed_at = r.claimed_at,
        reason = r.reason, is_aside = r.is_aside, is_answered = r.is_answered
    WHERE key = _run;
    IF r.due <= now() THEN
        PERFORM announce();
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION delete_run(_run bigint, _token bigint, _receipt bigint, _keep float8) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runs WHERE key = _run AND token = _token AND owner IS NOT NULL;
    IF NOT FOUND THEN
        RETURN EXISTS (SELECT FROM receipts WHERE token = _receipt);
    END IF;
    DELETE FROM steps WHERE run = _run;
    DELETE FROM requests WHERE run = _run;
    INSERT INTO receipts VALUES (_receipt, now() + make_interval(secs => _keep));
    RETURN true;
END $$;

CREATE FUNCTION compact_run(_id bytea, _number bigint, _data bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _run bigint;
BEGIN
    SELECT key INTO _run FROM runs WHERE sha256(id) = sha256(_id) FOR KEY SHARE;
    UPDATE steps SET is_snapshot = true, data = _data WHERE run = _run AND number = _number;
    IF FOUND THEN
        DELETE FROM steps WHERE run = _run AND number < _number;
    END IF;
END $$;

-- False if the request has been answered or closed since it was read.
CREATE FUNCTION answer_request(_run bigint, _id bytea, _answer bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- The run before its requests, in the order of a commit.
    PERFORM FROM runs WHERE key = _run FOR UPDATE;
    UPDATE requests SET answer = _answer WHERE run = _run AND sha256(id) = sha256(_id) AND is_open AND answer IS NULL;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE runs SET due = now(), is_answered = true WHERE key = _run AND queue IS NOT NULL AND NOT is_aside;
    IF FOUND THEN
        PERFORM announce();
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION swap_records(_keys bytea[], _expected bytea[], _new bytea[], _receipt bigint, _keep float8)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _bucket integer;
BEGIN
    -- An absent record has no row to lock. Buckets bound the number of locks, and their order bars deadlock.
    FOR _bucket IN SELECT DISTINCT get_byte(sha256(key), 0) % 64 FROM unnest(_keys) AS key ORDER BY 1 LOOP
        PERFORM pg_advisory_xact_lock('records'::regclass::oid::integer, _bucket);
    END LOOP;
    IF EXISTS (SELECT FROM receipts WHERE token = _receipt) THEN
        RETURN true;
    END IF;
    IF EXISTS (
        SELECT FROM unnest(_keys, _expected) AS swap (name, expected)
        WHERE expected IS DISTINCT FROM (SELECT value FROM records WHERE sha256(key) = sha256(name))
    ) THEN
        RETURN false;
    END IF;
    FOR i IN 1 .. cardinality(_keys) LOOP
        IF _new[i] IS NULL THEN
            DELETE FROM records WHERE sha256(key) = sha256(_keys[i]);
        ELSE
            INSERT INTO records VALUES (_keys[i], _new[i]) ON CONFLICT (sha256(key)) DO UPDATE SET value = excluded.value;
        END IF;
    END LOOP;
    INSERT INTO receipts VALUES (_receipt, now() + make_interval(secs => _keep));
    RETURN true;
END $$;
