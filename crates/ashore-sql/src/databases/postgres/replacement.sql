-- What depends on a table or a view, and the statements that give a copy of it everything else that it has.
-- $1 and $2 name the table. $3 is the copy's quoted name, and $4 its bare name.
-- A statement with a title is also for a table that is made from other columns. It goes with any column that it numbers.
-- The phase `like` is what a copy gets from LIKE, and `unkept` what such a table cannot be given.
WITH t AS (
    SELECT c.*, n.nspname, format('%I.%I', n.nspname, c.relname) AS name, CASE c.relkind WHEN 'v' THEN 'VIEW' ELSE 'TABLE' END AS kind,
           (SELECT string_agg(format('%I = %L', option_name, option_value), ', ') FROM pg_options_to_table(c.reloptions)) AS options
    FROM $TABLE
), attached AS (
    SELECT CASE WHEN r.ev_class <> t.oid THEN pg_describe_object('pg_class'::regclass, r.ev_class, 0)
                ELSE pg_describe_object(d.classid, d.objid, 0) END AS object, v.relname AS view, v.relnamespace,
           coalesce(t.oid IN (r.ev_class, g.tgrelid, p.polrelid), false) OR d.classid = 'pg_statistic_ext'::regclass AS own
    FROM t
    JOIN pg_depend d ON (d.refclassid, d.refobjid) IN (('pg_class'::regclass, t.oid), ('pg_type'::regclass, t.reltype))
    LEFT JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    LEFT JOIN pg_class v ON v.oid = r.ev_class AND v.relkind = 'v' AND r.rulename = '_RETURN'
    LEFT JOIN pg_trigger g ON d.classid = 'pg_trigger'::regclass AND g.oid = d.objid
    LEFT JOIN pg_policy p ON d.classid = 'pg_policy'::regclass AND p.oid = d.objid
    LEFT JOIN pg_constraint k ON d.classid = 'pg_constraint'::regclass AND k.oid = d.objid
    LEFT JOIN pg_class o ON d.classid = 'pg_class'::regclass AND o.oid = d.objid
    WHERE d.deptype <> 'i' AND d.classid <> 'pg_attrdef'::regclass AND k.conrelid IS DISTINCT FROM t.oid AND v.oid IS DISTINCT FROM t.oid
      AND g.tgisinternal IS NOT TRUE AND (o.oid = t.oid OR o.relkind IN ('i', 'I', 'S')) IS NOT TRUE
), indexes AS (
    SELECT i.*, o.relname, format('%s_i%s', $4, i.indexrelid) AS copy, pg_get_indexdef(i.indexrelid) AS definition,
           format('CREATE %sINDEX ', CASE WHEN i.indisunique THEN 'UNIQUE ' END) AS start, k.oid AS constraint_oid,
           'index ' || o.relname AS title,
           ARRAY(SELECT unnest(i.indkey::int2[]) UNION
                 SELECT refobjsubid::int2 FROM pg_depend WHERE (classid, objid, refobjid) = ('pg_class'::regclass, i.indexrelid, t.oid)) AS numbers
    FROM t
    JOIN pg_index i ON i.indrelid = t.oid AND i.indisvalid
    JOIN pg_class o ON o.oid = i.indexrelid
    LEFT JOIN pg_constraint k ON k.conindid = i.indexrelid AND k.conrelid = t.oid AND k.contype IN ('p', 'u', 'x')
), columns AS (
    SELECT a.*, pg_get_expr(adbin, adrelid) AS expression, ARRAY[attnum] AS numbers
    FROM t JOIN pg_attribute a ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
), sequences AS (
    SELECT s.relname, format('%I.%I', t.nspname, s.relname) AS name, a.attname, a.numbers, d.deptype = 'i' AS is_identity
    FROM t
    JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid AND d.classid = 'pg_class'::regclass
    JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S'
    JOIN columns a ON a.attnum = d.refobjsubid
), grants AS (
    SELECT '' AS target, NULL::int2[] AS numbers, g.* FROM t, aclexplode(coalesce(t.relacl, acldefault('r', t.relowner))) g
    UNION ALL
    SELECT format(' (%I)', a.attname), a.numbers, g.* FROM columns a, aclexplode(a.attacl) g
), whole(phase, place, text, title) AS (
    SELECT CASE WHEN own THEN 'uncopied' ELSE 'dependent' END, 0, object, NULL FROM attached WHERE view IS NULL
    UNION SELECT 'view', 0, view::text, nspname::text FROM attached JOIN pg_namespace n ON n.oid = relnamespace
    UNION SELECT 'head', 0, concat('VIEW ', name, ' WITH (' || options || ')'), NULL FROM t WHERE relkind = 'v'
    UNION SELECT 'dependent', 0, pg_describe_object('pg_class'::regclass, h.inhparent, 0), NULL FROM t JOIN pg_inherits h ON h.inhrelid = t.oid
    UNION SELECT 'uncopied', 0, 'its partitioning', NULL FROM t WHERE relkind = 'p'
    UNION SELECT 'uncopied', 0, 'its row security', NULL FROM t WHERE relrowsecurity OR relforcerowsecurity
    UNION SELECT 'uncopied', 0, 'its row type', NULL FROM t WHERE reloftype <> 0
    UNION SELECT 'uncopied', 0, 'its security labels', NULL FROM t JOIN pg_seclabel ON (classoid, objoid) = ('pg_class'::regclass, t.oid)
    -- A subscriber would get the rows under another name, or on top of the old ones.
    UNION SELECT 'uncopied', 0, 'its place in the publication ' || pubname, NULL
    FROM t JOIN pg_publication_tables ON (schemaname, tablename) = (nspname, relname) WHERE $SUBSCRIBED
    UNION SELECT 'create', 1, format('CREATE %sTABLE %s (LIKE %s INCLUDING ALL EXCLUDING INDEXES)%s%s%s',
        CASE WHEN relpersistence = 'u' THEN 'UNLOGGED ' END, $3, name,
        (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relam AND amname <> 'heap'), ' WITH (' || options || ')',
        (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = reltablespace)), NULL FROM t
    UNION SELECT 'like', 1, format('ALTER TABLE %s SET (%s)', $3, options), 'its options' FROM t WHERE options IS NOT NULL AND relkind <> 'v'
    UNION SELECT 'like', 1, format('ALTER TABLE %s SET TABLESPACE %I', $3, spcname), 'its tablespace' FROM t JOIN pg_tablespace s ON s.oid = reltablespace
    UNION SELECT 'create', 2, format('SELECT setval(pg_get_serial_sequence(%L, %L), last_value, is_called) FROM %s', $3, attname, name), NULL
    FROM sequences WHERE is_identity
    UNION SELECT 'inherited', attnum, (attname, atttypid, atttypmod, attcollation, attnotnull, attstorage, attidentity)::text, NULL FROM columns
    UNION SELECT 'before_drop', 1, format('ALTER TABLE %s OWNER TO %s', $3, relowner::regrole), 'its owner'
    FROM t WHERE pg_get_userbyid(relowner) <> current_user
    -- An identity column's sequence is named after the copy, by a rule of the server's that shortens long names.
    UNION SELECT 'after_rename', 0, format('DO %L', format('BEGIN EXECUTE format(%L, pg_get_serial_sequence(%L, %L), %L); END',
        'ALTER SEQUENCE %s RENAME TO %I', t.name, attname, s.relname)), NULL FROM t, sequences s WHERE is_identity
    -- A new table gets the default privileges, which the old one may have had revoked.
    UNION SELECT 'after_rename', 3, format('REVOKE ALL ON %s FROM %s', name, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END), 'its grants'
    FROM t JOIN pg_default_acl ON defaclobjtype = 'r' AND defaclnamespace IN (0, t.relnamespace), aclexplode(defaclacl)
    WHERE pg_get_userbyid(defaclrole) = current_user AND grantee <> t.relowner
    UNION SELECT 'after_rename', 7, format('REVOKE %s ON %s FROM %s', d.privilege_type, name, relowner::regrole), 'its grants'
    FROM t, aclexplode(acldefault('r', relowner)) d
    WHERE NOT EXISTS (SELECT FROM grants g WHERE (g.target, g.grantee, g.privilege_type) = ('', relowner, d.privilege_type))
    UNION SELECT 'after_rename', 4, format('GRANT %s ON SEQUENCE %s TO %s', g.privilege_type, s.name, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END), NULL
    FROM sequences s JOIN pg_class c ON c.oid = s.name::regclass, aclexplode(c.relacl) g WHERE is_identity AND grantee <> c.relowner
    UNION SELECT 'after_rename', 5, format('COMMENT ON %s %s IS %L', kind, name, comment), 'its comment'
    FROM t, obj_description(t.oid, 'pg_class') comment WHERE comment IS NOT NULL
    UNION SELECT 'after_rename', 6, format('ALTER TABLE %s REPLICA IDENTITY %s', name, CASE relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END),
        'its replica identity' FROM t WHERE relreplident IN ('f', 'n') AND relkind <> 'v'
), of_columns(phase, place, text, title, numbers) AS (
    SELECT 'like', 2, format('ALTER TABLE %s ALTER COLUMN %I SET DEFAULT %s', $3, attname, expression), 'the default of ' || attname, numbers
    FROM columns WHERE expression IS NOT NULL AND attgenerated = ''
    UNION SELECT 'unkept', 0, coalesce(expression, ''), 'what fills the column ' || attname, numbers FROM columns WHERE attgenerated <> '' OR attidentity <> ''
    UNION SELECT 'like', 3, format('ALTER TABLE %s ADD CONSTRAINT %I %s', $3, conname, pg_get_constraintdef(k.oid)), 'constraint ' || conname, conkey
    FROM t JOIN pg_constraint k ON k.conrelid = t.oid AND k.contype = 'c'
    UNION SELECT 'like', 4, format('COMMENT ON COLUMN %s.%I IS %L', $3, attname, comment), 'a comment', numbers
    FROM columns, col_description(attrelid, attnum) comment WHERE comment IS NOT NULL
    UNION SELECT 'before_drop', 2, format('ALTER SEQUENCE %s OWNED BY %s.%I', name, $3, attname), 'its sequence', numbers FROM sequences WHERE NOT is_identity
    UNION SELECT 'after_rename', 2, format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid)), 'constraint ' || conname, conkey
    FROM t JOIN pg_constraint k ON k.conrelid = t.oid AND k.contype = 'f' AND k.conparentid = 0
    UNION SELECT 'after_rename', 4, format('GRANT %s%s ON %s TO %s%s', privilege_type, target, name,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END), 'its grants', numbers
    FROM t, grants WHERE grantee <> t.relowner
    UNION SELECT 'after_rename', 5, format('COMMENT ON CONSTRAINT %I ON %s IS %L', conname, name, comment),
        CASE WHEN k.contype IN ('c', 'f') THEN 'a comment' END, conkey
    FROM t JOIN pg_constraint k ON k.conrelid = t.oid, obj_description(k.oid, 'pg_constraint') comment WHERE comment IS NOT NULL
), of_indexes(phase, place, text, index) AS (
    SELECT 'index', 1, CASE
        WHEN constraint_oid IS NOT NULL THEN format('ALTER TABLE %s ADD CONSTRAINT %I %s', $3, copy, pg_get_constraintdef(constraint_oid))
        ELSE format('%s%I ON %s%s', start, copy, $3, substr(definition, length(format('%s%I ON %s', start, i.relname, t.name)) + 1)) END, indexrelid
    FROM t, indexes i
    UNION SELECT 'after_rename', 1, format('ALTER INDEX %I.%I RENAME TO %I', nspname, copy, i.relname), indexrelid FROM t, indexes i
    UNION SELECT 'after_rename', 5, format('COMMENT ON INDEX %I.%I IS %L', nspname, i.relname, comment), indexrelid
    FROM t, indexes i, obj_description(indexrelid, 'pg_class') comment WHERE comment IS NOT NULL
    UNION SELECT 'after_rename', 6, format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', name, i.relname), indexrelid FROM t, indexes i WHERE indisreplident
    UNION SELECT 'after_rename', 6, format('ALTER TABLE %s CLUSTER ON %I', name, i.relname), indexrelid FROM t, indexes i WHERE indisclustered
), statements(phase, place, text, title, numbers, index) AS (
    SELECT *, NULL::int2[], NULL::oid FROM whole
    -- A view's new columns are known only once it has been made.
    UNION ALL SELECT phase, place, CASE WHEN relkind = 'v' AND numbers IS NOT NULL
        THEN format('DO %L', format('BEGIN EXECUTE %L; EXCEPTION WHEN undefined_column THEN NULL; END', text)) ELSE text END, title, numbers, NULL
    FROM t, of_columns
    UNION ALL SELECT phase, place, text, title, numbers, index FROM of_indexes JOIN indexes ON indexrelid = index
)
SELECT phase, text, s.title, (SELECT json_agg(attname ORDER BY attnum)::text FROM columns WHERE attnum = ANY (s.numbers)), i.relname::text,
       (SELECT json_agg(attname ORDER BY at)::text FROM unnest((indkey::int2[])[0:indnkeyatts - 1]) WITH ORDINALITY u(number, at)
        JOIN columns ON attnum = number WHERE indpred IS NULL AND indexprs IS NULL), indisunique, indisprimary
FROM statements s LEFT JOIN indexes i ON i.indexrelid = s.index ORDER BY place, text
