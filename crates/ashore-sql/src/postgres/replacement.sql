-- What depends on a table, and the statements that give a copy of it everything else that it has.
-- $1 and $2 name the table. $3 is the copy's quoted name, and $4 its bare name.
WITH t AS (
    SELECT c.*, n.nspname, format('%I.%I', n.nspname, c.relname) AS name FROM $TABLE
), attached AS (
    SELECT CASE WHEN r.ev_class <> t.oid THEN pg_describe_object('pg_class'::regclass, r.ev_class, 0)
                ELSE pg_describe_object(d.classid, d.objid, 0) END AS object,
           coalesce(t.oid IN (r.ev_class, g.tgrelid, p.polrelid), false) OR d.classid = 'pg_statistic_ext'::regclass AS own
    FROM t
    JOIN pg_depend d ON (d.refclassid, d.refobjid) IN (('pg_class'::regclass, t.oid), ('pg_type'::regclass, t.reltype))
    LEFT JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    LEFT JOIN pg_trigger g ON d.classid = 'pg_trigger'::regclass AND g.oid = d.objid
    LEFT JOIN pg_policy p ON d.classid = 'pg_policy'::regclass AND p.oid = d.objid
    LEFT JOIN pg_constraint k ON d.classid = 'pg_constraint'::regclass AND k.oid = d.objid
    LEFT JOIN pg_class o ON d.classid = 'pg_class'::regclass AND o.oid = d.objid
    WHERE d.deptype <> 'i' AND d.classid <> 'pg_attrdef'::regclass AND k.conrelid IS DISTINCT FROM t.oid
      AND g.tgisinternal IS NOT TRUE AND (o.oid = t.oid OR o.relkind IN ('i', 'I', 'S')) IS NOT TRUE
), indexes AS (
    SELECT i.*, o.relname, format('%s_i%s', $4, i.indexrelid) AS copy, pg_get_indexdef(i.indexrelid) AS definition,
           format('CREATE %sINDEX ', CASE WHEN i.indisunique THEN 'UNIQUE ' END) AS start, k.oid AS constraint_oid
    FROM t
    JOIN pg_index i ON i.indrelid = t.oid AND i.indisvalid
    JOIN pg_class o ON o.oid = i.indexrelid
    LEFT JOIN pg_constraint k ON k.conindid = i.indexrelid AND k.conrelid = t.oid AND k.contype IN ('p', 'u', 'x')
), sequences AS (
    SELECT s.relname, format('%I.%I', t.nspname, s.relname) AS name, a.attname, d.deptype = 'i' AS is_identity
    FROM t
    JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid AND d.classid = 'pg_class'::regclass
    JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S'
    JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum = d.refobjsubid
), grants AS (
    SELECT '' AS target, g.* FROM t, aclexplode(coalesce(t.relacl, acldefault('r', t.relowner))) g
    UNION ALL
    SELECT format(' (%I)', a.attname), g.*
    FROM t JOIN pg_attribute a ON a.attrelid = t.oid AND NOT a.attisdropped, aclexplode(a.attacl) g
), statements(phase, place, text) AS (
    SELECT CASE WHEN own THEN 'uncopied' ELSE 'dependent' END, 0, object FROM attached
    UNION SELECT 'dependent', 0, pg_describe_object('pg_class'::regclass, h.inhparent, 0)
    FROM t JOIN pg_inherits h ON h.inhrelid = t.oid
    UNION SELECT 'uncopied', 0, 'its partitioning' FROM t WHERE relkind = 'p'
    UNION SELECT 'uncopied', 0, 'its row security' FROM t WHERE relrowsecurity
    UNION SELECT 'uncopied', 0, 'its row type' FROM t WHERE reloftype <> 0
    UNION SELECT 'create', 1, format('CREATE %sTABLE %s (LIKE %s INCLUDING ALL EXCLUDING INDEXES)%s%s%s',
        CASE WHEN relpersistence = 'u' THEN 'UNLOGGED ' END, $3, name,
        (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relam AND amname <> 'heap'),
        (SELECT ' WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')' FROM pg_options_to_table(reloptions)),
        (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace WHERE oid = reltablespace)) FROM t
    UNION SELECT 'create', 2, format('SELECT setval(pg_get_serial_sequence(%L, %L), last_value, is_called) FROM %s', $3, attname, name)
    FROM sequences WHERE is_identity
    UNION SELECT 'inherited', 0, format('%I %s', conname, pg_get_constraintdef(k.oid))
    FROM t JOIN pg_constraint k ON k.conrelid = t.oid AND k.contype = 'c'
    UNION SELECT 'inherited', attnum, (attname, atttypid, atttypmod, attcollation, attnotnull, attstorage, attidentity,
        pg_get_expr(adbin, adrelid), col_description(t.oid, attnum))::text
    FROM t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION SELECT 'index', 1, CASE
        WHEN constraint_oid IS NOT NULL THEN format('ALTER TABLE %s ADD CONSTRAINT %I %s', $3, copy, pg_get_constraintdef(constraint_oid))
        ELSE format('%s%I ON %s%s', start, copy, $3, substr(definition, length(format('%s%I ON %s', start, i.relname, t.name)) + 1)) END
    FROM t, indexes i
    UNION SELECT 'before_drop', 1, format('ALTER TABLE %s OWNER TO %s', $3, relowner::regrole) FROM t WHERE pg_get_userbyid(relowner) <> current_user
    UNION SELECT 'before_drop', 2, format('ALTER SEQUENCE %s OWNED BY %s.%I', name, $3, attname) FROM sequences WHERE NOT is_identity
    -- An identity column's sequence is named after the copy, by a rule of the server's that shortens long names.
    UNION SELECT 'after_rename', 0, format('DO %L', format('BEGIN EXECUTE format(%L, pg_get_serial_sequence(%L, %L), %L); END',
        'ALTER SEQUENCE %s RENAME TO %I', t.name, attname, s.relname)) FROM t, sequences s WHERE is_identity
    UNION SELECT 'after_rename', 1, format('ALTER INDEX %I.%I RENAME TO %I', nspname, copy, i.relname) FROM t, indexes i
    UNION SELECT 'after_rename', 2, format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid))
    FROM t JOIN pg_constraint k ON k.conrelid = t.oid AND k.contype = 'f' AND k.conparentid = 0
    -- A new table gets the default privileges, which the old one may have had revoked.
    UNION SELECT 'after_rename', 3, format('REVOKE ALL ON %s FROM %s', name, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM t JOIN pg_default_acl ON defaclobjtype = 'r' AND defaclnamespace IN (0, t.relnamespace), aclexplode(defaclacl)
    WHERE pg_get_userbyid(defaclrole) = current_user AND grantee <> t.relowner
    UNION SELECT 'after_rename', 4, format('GRANT %s%s ON %s TO %s%s', privilege_type, target, name,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM t, grants WHERE grantee <> t.relowner
    UNION SELECT 'after_rename', 5, format('COMMENT ON %s IS %L', object, comment) FROM (
        SELECT 'TABLE ' || name, obj_description(t.oid, 'pg_class') FROM t
        UNION ALL SELECT format('INDEX %I.%I', nspname, i.relname), obj_description(indexrelid, 'pg_class') FROM t, indexes i
        UNION ALL SELECT format('CONSTRAINT %I ON %s', conname, name), obj_description(k.oid, 'pg_constraint')
        FROM t JOIN pg_constraint k ON k.conrelid = t.oid
    ) comments(object, comment) WHERE comment IS NOT NULL
    UNION SELECT 'after_rename', 6, format('ALTER TABLE %s REPLICA IDENTITY %s', name, CASE relreplident WHEN 'f' THEN 'FULL' ELSE 'NOTHING' END)
    FROM t WHERE relreplident IN ('f', 'n')
    UNION SELECT 'after_rename', 6, format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', name, i.relname) FROM t, indexes i WHERE indisreplident
    UNION SELECT 'after_rename', 6, format('ALTER TABLE %s CLUSTER ON %I', name, i.relname) FROM t, indexes i WHERE indisclustered
)
SELECT phase, text FROM statements ORDER BY place, text
