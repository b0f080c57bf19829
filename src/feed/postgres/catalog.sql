-- What the catalog needs beyond the feed's `Schema`, as one JSON document. Objects that users and
-- extensions made have numbers from 16384.
WITH extension AS (
    SELECT classid, objid, extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
    WHERE deptype = 'e'
), function AS (
    -- Nothing checks a function's IMMUTABLE, so the mark is believed only of an extension's.
    SELECT p.oid, proname, prokind, coalesce(
        extname IN ('citext', 'hstore', 'intarray', 'ltree', 'pg_trgm', 'unaccent') AND provolatile <> 'v'
        OR extname IN ('earthdistance', 'postgis', 'vector') AND provolatile = 'i'
        OR extname IS NOT NULL AND provolatile = 'i' AND prokind = 'f' AND lanname IN ('c', 'internal'),
        false) AS is_trusted
    FROM pg_proc p
    JOIN pg_language l ON l.oid = prolang
    JOIN pg_namespace n ON n.oid = pronamespace
    LEFT JOIN extension ON classid = p.tableoid AND objid = p.oid
    WHERE p.oid >= 16384 AND prokind <> 'p' AND nspname !~ '^pg_temp_'
)
SELECT json_build_object(
    'relations', (
        SELECT coalesce(json_object_agg(c.oid, json_build_object(
            'row_type', reltype::int8,
            'has_row_security', relrowsecurity,
            'query', CASE relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END,
            'loosely_collated', ARRAY(
                SELECT attname FROM pg_attribute JOIN pg_collation o ON o.oid = attcollation
                WHERE attrelid = c.oid AND NOT collisdeterministic),
            'indexes', ARRAY(
                SELECT json_build_object('is_unique', indisunique, 'columns', ARRAY(
                    SELECT attname
                    FROM unnest((indkey::int2[])[0:indnkeyatts - 1]) WITH ORDINALITY part (number, place)
                    LEFT JOIN pg_attribute ON attrelid = c.oid AND attnum = number
                    ORDER BY place))
                FROM pg_index JOIN pg_class i ON i.oid = indexrelid JOIN pg_am a ON a.oid = i.relam
                WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL AND amname IN ('btree', 'hash'))
        )), '{}')
        FROM pg_class c
        WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'),
    'types', (
        SELECT coalesce(json_object_agg(t.oid, json_build_object(
            'schema', nspname,
            'name', typname,
            'kind', typtype,
            'inner', CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END::int8,
            'extension', extname)), '{}')
        FROM pg_type t
        JOIN pg_namespace n ON n.oid = typnamespace
        LEFT JOIN extension ON classid = t.tableoid AND objid = t.oid
        WHERE t.oid >= 16384 AND nspname !~ '^pg_temp_'),
    'functions', ARRAY(
        SELECT json_build_array(proname, is_trusted, prokind IN ('a', 'w')) FROM function),
    'operators', ARRAY(
        SELECT json_build_array(oprname, json_build_array(oprleft::int8, oprright::int8))
        FROM pg_operator o LEFT JOIN function f ON f.oid = oprcode
        WHERE o.oid >= 16384 AND oprcode::oid <> 0 AND is_trusted IS NOT TRUE
            AND NOT EXISTS (SELECT FROM extension WHERE classid = o.tableoid AND objid = o.oid AND f.oid IS NULL)),
    'casts', ARRAY(
        SELECT json_build_array(proname, json_build_array(castsource::int8, casttarget::int8))
        FROM pg_cast JOIN function f ON f.oid = castfunc
        -- A range type comes with a cast to its multirange, which is the server's own.
        WHERE NOT is_trusted AND (SELECT typtype FROM pg_type WHERE oid = casttarget) <> 'm')
)::text
