-- All that `Schema` holds, as one JSON document. It reads only catalog tables: the views and
-- functions for publications lock each table, and so would wait for a migration. `to_jsonb` reads
-- columns that only some versions have.
WITH user_types AS MATERIALIZED (
    SELECT sum(hashtext(version::text)) AS hash FROM (
        SELECT xmin FROM pg_enum
        UNION ALL SELECT a.xmin FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
            WHERE c.oid >= 16384 AND relkind = 'c' AND relpersistence <> 't'
    ) parts (version)
)
SELECT json_build_object(
    'role', quote_ident(current_user),
    'relations', ARRAY(
        SELECT json_build_object(
            'oid', c.oid::int8,
            'schema_oid', n.oid::int8,
            'schema', n.nspname,
            'name', c.relname,
            'quoted_schema', quote_ident(n.nspname),
            'quoted', format('%I.%I', n.nspname, c.relname),
            'kind', c.relkind,
            'is_logged', c.relpersistence = 'p',
            'is_partition', c.relispartition,
            'is_full', c.relreplident = 'f',
            'is_of_extension', EXISTS (
                SELECT FROM pg_depend
                WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e'),
            'may_use_schema', has_schema_privilege(n.oid, 'USAGE'),
            'may_select', coalesce(has_table_privilege(c.oid, 'SELECT'), false),
            'parents', ARRAY(SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid),
            'columns', ARRAY(
                SELECT json_build_object(
                    'name', attname,
                    'type_oid', atttypid::int8,
                    'generated', attgenerated,
                    'is_identity', c.relreplident = 'f' OR EXISTS (
                        SELECT FROM pg_index
                        WHERE indrelid = c.oid AND indisvalid AND indimmediate
                            AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
                            AND CASE c.relreplident
                                WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
                FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                ORDER BY attnum),
            'version', concat_ws(' ', c.xmin, n.nspname,
                (SELECT sum(hashtext(xmin::text)) FROM pg_attribute WHERE attrelid = c.oid),
                (SELECT sum(hashtext(xmin::text)) FROM pg_policy WHERE polrelid = c.oid),
                -- Types nest, so a table with any type of a user's depends on all of them.
                (SELECT hash FROM user_types
                 WHERE EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384))))
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND c.relpersistence <> 't'
            AND n.nspname <> 'information_schema'
        ORDER BY n.nspname, c.relname),
    'types', (
        SELECT coalesce(json_object_agg(oid, CASE typtype WHEN 'd' THEN typbasetype::int8 ELSE 25 END), '{}')
        FROM pg_type WHERE typtype IN ('d', 'e') OR typname = 'citext'),
    'publications', ARRAY(
        SELECT json_build_object(
            'name', p.pubname,
            'version', p.xmin::text,
            'has_all_tables', p.puballtables,
            'has_all_operations', p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate,
            'needs_identity', p.pubupdate OR p.pubdelete,
            'has_generated', coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false),
            'schemas', ARRAY(SELECT pnnspid::int8 FROM pg_publication_namespace WHERE pnpubid = p.oid),
            'tables', (
                SELECT coalesce(json_object_agg(prrelid, json_build_object(
                    'version', r.xmin::text,
                    'has_filter', to_jsonb(r) ->> 'prqual' IS NOT NULL,
                    'has_column_list', to_jsonb(r) ->> 'prattrs' IS NOT NULL)), '{}')
                FROM pg_publication_rel r WHERE prpubid = p.oid))
        FROM pg_publication p)
)::text
