-- For each [schema, name] in $1, what a capture must know of that table. $2 names the publication.
-- Only the catalog's tables are read, so that the answer is that of the transaction's snapshot.
SELECT (
  WITH RECURSIVE parts(id, link) AS (
    SELECT c.oid, ''
    UNION SELECT i.inhrelid, i.xmin::text FROM pg_inherits i JOIN parts ON i.inhparent = id
  ), types(id) AS (
    SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atttypid > 16383
    UNION SELECT inner_type FROM types JOIN pg_type t ON t.oid = id, LATERAL (
      VALUES (t.typbasetype), (t.typelem)
      UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND t.typrelid <> 0
    ) u(inner_type) WHERE inner_type > 16383
  )
  SELECT json_build_object(
    'id', c.oid::int8,
    'is_owned', pg_has_role(c.relowner, 'USAGE'),
    'membership', (
      SELECT concat_ws(' ', p.oid, p.xmin, r.oid) FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
      WHERE p.pubname = $2::name AND r.prrelid = c.oid
    ),
    'columns', ARRAY(
      SELECT json_build_object(
        'id', attnum, 'name', attname, 'is_generated', attgenerated <> '',
        'type', concat_ws(' ', atttypid, atttypmod,
          (SELECT oid FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum AND attgenerated <> ''))
      ) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    ),
    'keys', ARRAY(
      SELECT json_build_object(
        'columns', (indkey::int2[])[0:indnkeyatts - 1], 'is_primary', indisprimary, 'is_identity', indisreplident,
        'is_immediate', indimmediate
      ) FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
    ),
    'parts', ARRAY(
      SELECT json_build_object(
        'id', id::int8, 'link', link, 'schema', s.nspname, 'name', p.relname, 'kind', p.relkind,
        'file', p.relfilenode::int8, 'is_logged', p.relpersistence = 'p', 'identity', p.relreplident,
        'may_read', coalesce(has_table_privilege(id, 'SELECT'), false), 'versions', coalesce(a.versions, ''),
        'logged', coalesce(a.logged, '{}'), 'filled', coalesce(a.filled, '{}')
      ) FROM parts JOIN pg_class p ON p.oid = id JOIN pg_namespace s ON s.oid = p.relnamespace, LATERAL (
        SELECT string_agg(xmin::text, ' ' ORDER BY attnum) AS versions,
          array_agg(attname ORDER BY attnum) FILTER (WHERE attgenerated = '') AS logged,
          array_agg(attname) FILTER (WHERE atthasmissing) AS filled
        FROM pg_attribute WHERE attrelid = id AND attnum > 0 AND NOT attisdropped
      ) a ORDER BY id <> c.oid, id
    ),
    'type_facts', ARRAY(
      SELECT concat(e.oid, ' ', enumlabel) FROM types JOIN pg_enum e ON enumtypid = id
      UNION ALL SELECT string_agg(concat_ws(' ', attrelid, attnum, atttypid), ' ' ORDER BY attnum)
      FROM types JOIN pg_type t ON t.oid = id JOIN pg_attribute ON attrelid = t.typrelid AND attnum > 0 GROUP BY attrelid
    )
  )::text WHERE c.oid IS NOT NULL
)
FROM json_array_elements($1::json) WITH ORDINALITY wanted(name, place)
LEFT JOIN pg_namespace n ON n.nspname = coalesce(
  wanted.name ->> 0,
  (SELECT s.nspname::text FROM pg_class t JOIN pg_namespace s ON s.oid = t.relnamespace
   WHERE t.oid = to_regclass(quote_ident(wanted.name ->> 1)))
)::name
LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (wanted.name ->> 1)::name
ORDER BY place
