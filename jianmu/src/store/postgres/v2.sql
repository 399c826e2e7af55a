-- Inboxes, events and mail.

-- `rings` counts what the run's owner must be told of, for an owner that hears no notifications.
ALTER TABLE runs
    ADD signals text,
    ADD delivered bigint NOT NULL DEFAULT 0,
    ADD unread bigint NOT NULL DEFAULT 0,
    ADD unread_bytes bigint NOT NULL DEFAULT 0,
    ADD rings bigint NOT NULL DEFAULT 0;

ALTER TABLE receipts ADD result bigint;

CREATE TABLE inbox (run bigint, position bigint, is_order boolean NOT NULL, data bytea NOT NULL, PRIMARY KEY (run, position));

-- A key is kept as its hash.
CREATE TABLE signal_keys (run bigint, key bytea, PRIMARY KEY (run, key));

CREATE TABLE events (run bigint, last bigint, step bigint NOT NULL, data bytea NOT NULL, PRIMARY KEY (run, last));

CREATE TABLE mail (position bigint GENERATED ALWAYS AS IDENTITY, mailbox bytea NOT NULL, mail bytea NOT NULL);
CREATE UNIQUE INDEX mail_by_mailbox ON mail (sha256(mailbox), position);

CREATE TABLE dead_letters (
    position bigint GENERATED ALWAYS AS IDENTITY,
    swarm bytea NOT NULL,
    agent bytea NOT NULL,
    id bytea NOT NULL,
    letter bytea NOT NULL
);
CREATE UNIQUE INDEX dead_letters_by_id ON dead_letters (sha256(swarm), sha256(agent), sha256(id));

-- Tells the listeners of a run or a mailbox. One whose name is too long for that is found by polling.
CREATE FUNCTION tell(_topic text, _name bytea) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF length(_name) < 5000 THEN
        PERFORM pg_notify(current_schema(), _topic || translate(encode(_name, 'base64'), E'\n', ''));
    END IF;
END $$;

-- Makes a run due. False if it is in no queue.
CREATE FUNCTION wake_run(_id bytea, _tells_owner boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    UPDATE runs SET
        due = CASE WHEN queue IS NULL OR is_aside THEN due ELSE least(due, now()) END,
        is_answered = queue IS NOT NULL AND NOT is_aside,
        rings = rings + _tells_owner::integer
    WHERE sha256(id) = sha256(_id) RETURNING owner, queue, is_answered INTO r;
    IF r.owner IS NULL AND r.is_answered THEN
        PERFORM announce();
    ELSIF r.owner IS NOT NULL AND _tells_owner THEN
        PERFORM tell('i', _id);
    END IF;
    RETURN r.queue IS NOT NULL;
END $$;

CREATE FUNCTION deliver(
    _id bytea, _data bytea, _key bytea, _is_order boolean, _is_restarted boolean, _max_entries bigint, _max_bytes bigint,
    _receipt bigint, _keep float8
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    -- The lock makes positions visible in their order.
    SELECT key, status, delivered, unread, unread_bytes INTO r FROM runs WHERE sha256(id) = sha256(_id) FOR UPDATE;
    IF EXISTS (SELECT FROM receipts WHERE token = _receipt) THEN
        RETURN 'added';
    ELSIF r.status IS NULL THEN
        RETURN 'no such run';
    ELSIF EXISTS (SELECT FROM signal_keys WHERE run = r.key AND key = sha256(_key)) THEN
        RETURN 'duplicate';
    ELSIF r.status IN ('succeeded', 'failed', 'cancelled') AND NOT _is_restarted THEN
        RETURN 'ended';
    ELSIF NOT _is_order AND (r.unread >= _max_entries OR r.unread_bytes + length(_data) > _max_bytes) THEN
        RETURN 'full';
    END IF;
    UPDATE runs SET delivered = delivered + 1, unread = unread + 1, unread_bytes = unread_bytes + length(_data)
    WHERE key = r.key;
    INSERT INTO inbox VALUES (r.key, r.delivered + 1, _is_order, _data);
    IF _key IS NOT NULL THEN
        INSERT INTO signal_keys VALUES (r.key, sha256(_key));
    END IF;
    INSERT INTO receipts VALUES (_receipt, now() + make_interval(secs => _keep));
    PERFORM wake_run(_id, true);
    RETURN 'added';
END $$;

DROP FUNCTION commit_step;

CREATE FUNCTION commit_step(
    _run bigint, _token bigint, _number bigint, _is_snapshot boolean, _data bytea, _status text,
    _taken text, _last_event bigint, _events bytea, _signals text, _opened bytea[], _requests bytea[], _closed bytea[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _has_finished boolean := _status IN ('succeeded', 'failed', 'cancelled');
    _id bytea;
BEGIN
    UPDATE runs SET step = _number, status = _status, signals = coalesce(_signals, signals)
    WHERE key = _run AND token = _token AND owner IS NOT NULL AND step IN (0, _number - 1) RETURNING id INTO _id;
    IF NOT FOUND THEN
        -- It is there already if only the reply was lost.
        RETURN EXISTS (SELECT FROM steps WHERE run = _run AND number = _number AND token = _token AND data = _data);
    END IF;
    INSERT INTO steps (run, number, token, is_snapshot, data) VALUES (_run, _number, _token, _is_snapshot, _data);
    IF _events IS NOT NULL THEN
        INSERT INTO events VALUES (_run, _last_event, _number, _events);
    END IF;
    IF _has_finished THEN
        _taken := (_taken::bigint[] || ARRAY(SELECT position FROM inbox WHERE run = _run AND is_order))::text;
        PERFORM tell('p', _id);
    END IF;
    IF _taken <> '{}' THEN
        WITH gone AS (DELETE FROM inbox WHERE run = _run AND position = ANY (_taken::bigint[]) RETURNING length(data) AS size)
        UPDATE runs SET unread = unread - (SELECT count(*) FROM gone),
            unread_bytes = unread_bytes - (SELECT coalesce(sum(size), 0) FROM gone)
        WHERE key = _run;
    END IF;
    FOR i IN 1 .. cardinality(_opened) LOOP
        INSERT INTO requests (run, id, request) VALUES (_run, _opened[i], _requests[i]);
    END LOOP;
    FOR i IN 1 .. cardinality(_closed) LOOP
        UPDATE requests SET is_open = false WHERE run = _run AND sha256(id) = sha256(_closed[i]);
    END LOOP;
    RETURN true;
END $$;

-- Commits of different runs, none of which has requests. One statement makes those that only add a step and its events.
-- The others, and any that it cannot make, go through `commit_step`. A plan for a small table must suit a large one too.
CREATE FUNCTION commit_steps(
    _runs bigint[], _tokens bigint[], _numbers bigint[], _are_snapshots boolean[], _data bytea[], _statuses text[],
    _taken text[], _last_events bigint[], _events bytea[]
) RETURNS SETOF boolean LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off AS $$
DECLARE
    _made bigint[];
BEGIN
    WITH moved AS (
        UPDATE runs SET step = new.number, status = new.status
        FROM unnest(_runs, _tokens, _numbers, _are_snapshots, _data, _statuses, _taken, _last_events, _events)
            WITH ORDINALITY AS new (run, token, number, is_snapshot, data, status, taken, last_event, events, place)
        WHERE key = new.run AND runs.token = new.token AND owner IS NOT NULL AND step = new.number - 1
            AND new.taken = '{}' AND new.status NOT IN ('succeeded', 'failed', 'cancelled')
        RETURNING new.*
    ), added_steps AS (
        INSERT INTO steps (run, number, token, is_snapshot, data) SELECT run, number, token, is_snapshot, data FROM moved
    ), added_events AS (
        INSERT INTO events SELECT run, last_event, number, events FROM moved WHERE events IS NOT NULL
    )
    SELECT array_agg(place) INTO _made FROM moved;
    IF cardinality(_made) = cardinality(_runs) THEN
        RETURN QUERY SELECT true FROM unnest(_made);
        RETURN;
    END IF;
    FOR i IN 1 .. cardinality(_runs) LOOP
        IF i = ANY (_made) THEN
            RETURN NEXT true;
        ELSE
            RETURN NEXT commit_step(
                _runs[i], _tokens[i], _numbers[i], _are_snapshots[i], _data[i], _statuses[i],
                _taken[i], _last_events[i], _events[i], NULL, '{}', '{}', '{}');
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION add_events(_run bigint, _token bigint, _last bigint, _data bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _step bigint;
BEGIN
    SELECT step INTO _step FROM runs WHERE key = _run AND token = _token AND owner IS NOT NULL FOR SHARE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    INSERT INTO events VALUES (_run, _last, _step, _data) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION delete_run(_run bigint, _token bigint, _receipt bigint, _keep float8) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runs WHERE key = _run AND token = _token AND owner IS NOT NULL;
    IF NOT FOUND THEN
        RETURN EXISTS (SELECT FROM receipts WHERE token = _receipt);
    END IF;
    DELETE FROM steps WHERE run = _run;
    DELETE FROM requests WHERE run = _run;
    DELETE FROM inbox WHERE run = _run;
    DELETE FROM signal_keys WHERE run = _run;
    DELETE FROM events WHERE run = _run;
    INSERT INTO receipts VALUES (_receipt, now() + make_interval(secs => _keep));
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION compact_run(_id bytea, _number bigint, _data bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _run bigint;
BEGIN
    SELECT key INTO _run FROM runs WHERE sha256(id) = sha256(_id) FOR KEY SHARE;
    UPDATE steps SET is_snapshot = true, data = _data WHERE run = _run AND number = _number;
    IF FOUND THEN
        DELETE FROM steps WHERE run = _run AND number < _number;
        DELETE FROM events WHERE run = _run AND step < _number AND last < (SELECT max(last) FROM events WHERE run = _run);
    END IF;
END $$;

-- False if the request has been answered or closed since it was read.
CREATE OR REPLACE FUNCTION answer_request(_run bigint, _id bytea, _answer bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    _run_id bytea;
BEGIN
    -- The run before its requests, in the order of a commit.
    SELECT id INTO _run_id FROM runs WHERE key = _run FOR UPDATE;
    UPDATE requests SET answer = _answer WHERE run = _run AND sha256(id) = sha256(_id) AND is_open AND answer IS NULL;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM wake_run(_run_id, true);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION swap_records(_keys bytea[], _expected bytea[], _new bytea[], _receipt bigint, _keep float8)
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
        -- Every record is written. Where a transaction sees only its first snapshot, a stale check then fails.
        INSERT INTO records VALUES (_keys[i], coalesce(_new[i], '')) ON CONFLICT (sha256(key)) DO UPDATE SET value = excluded.value;
        IF _new[i] IS NULL THEN
            DELETE FROM records WHERE sha256(key) = sha256(_keys[i]);
        END IF;
    END LOOP;
    INSERT INTO receipts VALUES (_receipt, now() + make_interval(secs => _keep));
    RETURN true;
END $$;

-- Gives no position if the mailbox is full. `_run`, if it is given, is the mailbox's reader.
CREATE FUNCTION append_mail(
    _mailbox bytea, _mail bytea, _capacity bigint, _run bytea, _receipt bigint, _keep float8,
    OUT appended_at bigint, OUT has_woken boolean
) LANGUAGE plpgsql AS $$
BEGIN
    -- The lock makes a mailbox's positions visible in their order.
    PERFORM pg_advisory_xact_lock('mail'::regclass::oid::integer, hashtext(encode(sha256(_mailbox), 'hex')));
    has_woken := false;
    SELECT result INTO appended_at FROM receipts WHERE token = _receipt;
    IF FOUND OR (_capacity IS NOT NULL AND (SELECT count(*) FROM mail WHERE sha256(mailbox) = sha256(_mailbox)) >= _capacity) THEN
        RETURN;
    END IF;
    INSERT INTO mail (mailbox, mail) VALUES (_mailbox, _mail) RETURNING position INTO appended_at;
    INSERT INTO receipts VALUES (_receipt, now() + make_interval(secs => _keep), appended_at);
    PERFORM tell('m', _mailbox);
    has_woken := _run IS NOT NULL AND wake_run(_run, false);
END $$;
