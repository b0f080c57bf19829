-- Two hashes. The first changes with anything that could alter a query's meaning. It leaves out
-- temporary objects, and all that VACUUM, ANALYZE, TRUNCATE and REFRESH write. The second changes
-- whenever the row in pg_class of one of the tables $1 is replaced, as by TRUNCATE.
WITH relations AS (
    SELECT oid, concat_ws(' ', relname, relnamespace, relkind, relpersistence, relreplident,
        relrowsecurity, relforcerowsecurity, relowner, relacl) AS line
    FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f', 'c') AND relpersistence <> 't'
), schemas AS (
    SELECT oid, xmin FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_'
), parts (oid, line) AS (
    SELECT oid, line FROM relations
    UNION ALL SELECT oid, xmin::text FROM schemas
    UNION ALL SELECT attrelid, xmin::text FROM pg_attribute
        WHERE attrelid >= 16384 AND attnum > 0 AND attrelid IN (SELECT oid FROM relations)
    UNION ALL SELECT indrelid, indkey::text || indisreplident || indisprimary FROM pg_index
        WHERE indisvalid AND indrelid IN (SELECT oid FROM relations)
    UNION ALL SELECT inhrelid, xmin::text FROM pg_inherits
        WHERE inhrelid IN (SELECT oid FROM relations)
    UNION ALL SELECT oid, xmin::text FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM relations)
    UNION ALL SELECT oid, xmin::text FROM pg_policy WHERE polrelid IN (SELECT oid FROM relations)
    UNION ALL SELECT oid, xmin::text FROM pg_proc
        WHERE oid >= 16384 AND pronamespace IN (SELECT oid FROM schemas)
    UNION ALL SELECT oid, xmin::text FROM pg_operator WHERE oid >= 16384
    UNION ALL SELECT oid, xmin::text FROM pg_cast WHERE oid >= 16384
    UNION ALL SELECT oid, xmin::text FROM pg_enum
    UNION ALL SELECT oid, xmin::text FROM pg_publication
    UNION ALL SELECT oid, xmin::text FROM pg_publication_rel
    UNION ALL SELECT oid, xmin::text FROM pg_publication_namespace
)
SELECT (SELECT sum(hashtextextended(line, oid::int8))::text FROM parts),
    (SELECT coalesce(sum(hashtext(xmin::text)), 0) FROM pg_class WHERE oid = ANY ($1))
