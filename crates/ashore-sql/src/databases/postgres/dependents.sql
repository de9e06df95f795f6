-- What is tied to the table $1, and the statements that tie it to the table $2 once that has its name.
WITH t AS (
    SELECT c.*, format('%I.%I', n.nspname, c.relname) AS name
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1::regclass
), new AS (
    SELECT * FROM pg_class WHERE oid = $2::regclass
), attached AS (
    SELECT d.classid, d.objid, v.oid AS view, v.relkind, v.reloptions, coalesce(g.tgname, p.polname) AS own_name
    FROM t
    JOIN pg_depend d ON (d.refclassid, d.refobjid) IN (('pg_class'::regclass, t.oid), ('pg_type'::regclass, t.reltype))
    LEFT JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
    LEFT JOIN pg_class v ON v.oid = r.ev_class
    LEFT JOIN pg_trigger g ON d.classid = 'pg_trigger'::regclass AND g.oid = d.objid AND g.tgrelid = t.oid
    LEFT JOIN pg_policy p ON d.classid = 'pg_policy'::regclass AND p.oid = d.objid AND p.polrelid = t.oid
    LEFT JOIN pg_constraint k ON d.classid = 'pg_constraint'::regclass AND k.oid = d.objid
    LEFT JOIN pg_class o ON d.classid = 'pg_class'::regclass AND o.oid = d.objid
    WHERE d.deptype <> 'i' AND d.classid NOT IN ('pg_attrdef'::regclass, 'pg_statistic_ext'::regclass)
      AND k.conrelid IS DISTINCT FROM t.oid AND g.tgisinternal IS NOT TRUE
      AND (o.oid = t.oid OR o.relkind IN ('i', 'I', 'S')) IS NOT TRUE
), views AS (
    SELECT DISTINCT format('CREATE OR REPLACE VIEW %s%s AS %s', view::regclass,
        (SELECT ' WITH (' || string_agg(format('%I = %L', option_name, option_value), ', ') || ')' FROM pg_options_to_table(reloptions)),
        rtrim(pg_get_viewdef(view), ';')) AS definition
    FROM attached WHERE relkind = 'v'
), grants AS (
    SELECT c.oid, c.relowner, NULL AS attname, g.* FROM pg_class c, aclexplode(c.relacl) g WHERE c.oid IN ($1::regclass, $2::regclass)
    UNION ALL
    SELECT c.oid, c.relowner, a.attname, g.*
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND NOT a.attisdropped, aclexplode(a.attacl) g
    WHERE c.oid IN ($1::regclass, $2::regclass)
), constraints(owner, name, definition) AS (
    SELECT indrelid, relname, substring(pg_get_indexdef(indexrelid) FROM ' USING .*')
    FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid IN ($1::regclass, $2::regclass) AND indisunique
    UNION ALL
    SELECT conrelid, conname, pg_get_constraintdef(oid)
    FROM pg_constraint WHERE conrelid IN ($1::regclass, $2::regclass) AND contype IN ('c', 'x')
), statements(phase, place, text) AS (
    SELECT 'obstacle', 0, CASE WHEN view IS NULL THEN pg_describe_object(classid, objid, 0) ELSE pg_describe_object('pg_class'::regclass, view, 0) END
    FROM attached, new WHERE attached.relkind IS DISTINCT FROM 'v' AND NOT EXISTS (
        SELECT FROM pg_trigger a, pg_trigger b WHERE (a.oid, b.tgrelid, b.tgname) = (objid, new.oid, own_name) AND classid = 'pg_trigger'::regclass
          AND (a.tgfoid, a.tgtype, a.tgenabled, a.tgargs) = (b.tgfoid, b.tgtype, b.tgenabled, b.tgargs) UNION ALL
        SELECT FROM pg_policy a, pg_policy b WHERE (a.oid, b.polrelid, b.polname) = (objid, new.oid, own_name) AND classid = 'pg_policy'::regclass
          AND (a.polcmd, a.polpermissive, a.polroles, pg_get_expr(a.polqual, a.polrelid), pg_get_expr(a.polwithcheck, a.polrelid)) IS NOT DISTINCT FROM
              (b.polcmd, b.polpermissive, b.polroles, replace(pg_get_expr(b.polqual, b.polrelid), quote_ident(new.relname), (SELECT quote_ident(relname) FROM t)),
               replace(pg_get_expr(b.polwithcheck, b.polrelid), quote_ident(new.relname), (SELECT quote_ident(relname) FROM t))))
    UNION SELECT 'obstacle', 0, 'its row security' FROM t, new WHERE t.relrowsecurity > new.relrowsecurity OR t.relforcerowsecurity > new.relforcerowsecurity
    UNION SELECT 'obstacle', 0, 'its place under ' || inhparent::regclass FROM t JOIN pg_inherits ON inhrelid = t.oid
    UNION SELECT 'obstacle', 0, 'its foreign key ' || conname FROM t, new, pg_constraint k
    WHERE k.conrelid = t.oid AND k.contype = 'f' AND NOT EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = new.oid AND contype = 'f' AND confrelid = CASE k.confrelid WHEN t.oid THEN new.oid ELSE k.confrelid END)
    -- The model's own key may change.
    UNION SELECT 'constraint', 0, 'its constraint ' || k.name FROM t, constraints k
    WHERE k.owner = t.oid AND NOT (k.name ~ '_(uq|pk)[0-9]*$' AND (regexp_replace(k.name, '_[^_]*$', '') = t.relname OR length(k.name) >= 60))
      AND definition NOT IN (SELECT definition FROM constraints WHERE owner <> t.oid)
    UNION SELECT 'obstacle', 0, 'its place in the publication ' || pubname
    FROM t JOIN pg_publication_tables ON format('%I.%I', schemaname, tablename) = t.name WHERE $SUBSCRIBED
    -- An index on a column that the new table lacks goes with that, and so does a default.
    UNION SELECT 'constraint', 0, 'its index ' || o.relname FROM t, new, pg_index i JOIN pg_class o ON o.oid = i.indexrelid
    WHERE i.indrelid = t.oid AND NOT i.indisunique AND substring(pg_get_indexdef(o.oid) FROM ' USING .*') NOT IN (
        SELECT substring(pg_get_indexdef(indexrelid) FROM ' USING .*') FROM pg_index WHERE indrelid = new.oid)
      AND NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = t.oid AND a.attnum = ANY (i.indkey::int2[])
                      AND a.attname NOT IN (SELECT attname FROM pg_attribute WHERE attrelid = new.oid))
    UNION SELECT 'constraint', 0, 'what fills its column ' || a.attname FROM t, new, pg_attribute a JOIN pg_attribute b USING (attname)
    WHERE a.attrelid = t.oid AND b.attrelid = new.oid AND (a.atthasdef OR a.attidentity <> '') > (b.atthasdef OR b.attidentity <> '')
    UNION SELECT 'constraint', 0, 'the default of its column ' || a.attname FROM t, new, pg_attribute a JOIN pg_attribute b USING (attname)
    JOIN pg_attrdef x ON (x.adrelid, x.adnum) = (a.attrelid, a.attnum) JOIN pg_attrdef y ON (y.adrelid, y.adnum) = (b.attrelid, b.attnum)
    WHERE a.attrelid = t.oid AND b.attrelid = new.oid AND pg_get_expr(x.adbin, t.oid) <> pg_get_expr(y.adbin, new.oid) AND pg_get_expr(x.adbin, t.oid) !~ '^nextval'
    UNION SELECT 'constraint', 0, 'the NOT NULL of its column ' || a.attname FROM t, new, pg_attribute a JOIN pg_attribute b USING (attname)
    WHERE a.attrelid = t.oid AND b.attrelid = new.oid AND a.attnotnull > b.attnotnull
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND indisunique AND a.attnum = ANY (indkey::int2[]))
    UNION SELECT 'constraint', 0, 'its statistics ' || stxname FROM t JOIN pg_statistic_ext ON stxrelid = t.oid
    WHERE NOT EXISTS (SELECT FROM new JOIN pg_statistic_ext ON stxrelid = new.oid)
    UNION SELECT 'constraint', 0, 'its replica identity' FROM t, new WHERE t.relreplident = 'i' AND new.relreplident <> 'i'
    UNION SELECT 'after', 5, format('ALTER TABLE %s REPLICA IDENTITY FULL', t.name) FROM t WHERE relreplident = 'f'
    UNION SELECT 'after', 5, format('ALTER TABLE %s SET (%s)', t.name, array_to_string(reloptions, ', ')) FROM t WHERE reloptions IS NOT NULL
    UNION SELECT 'after', 5, format('COMMENT ON TABLE %s IS %L', t.name, comment) FROM t, obj_description(t.oid, 'pg_class') comment WHERE comment IS NOT NULL
    UNION SELECT 'after', 5, format('COMMENT ON COLUMN %s.%I IS %L', t.name, attname, col_description(t.oid, a.attnum))
    FROM t, new, pg_attribute a JOIN pg_attribute b USING (attname)
    WHERE a.attrelid = t.oid AND b.attrelid = new.oid AND a.attnum > 0 AND NOT a.attisdropped AND col_description(t.oid, a.attnum) IS NOT NULL
    UNION SELECT 'lock', 0, definition FROM views
    UNION SELECT 'after', 1, format('REVOKE ALL ON %s FROM %s CASCADE', t.name, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM t, grants g WHERE g.oid <> t.oid AND grantee <> g.relowner
    UNION SELECT 'after', 2, format('ALTER TABLE %s OWNER TO %s', t.name, t.relowner::regrole) FROM t, new WHERE t.relowner <> new.relowner
    UNION SELECT 'after', 3, format('GRANT %s%s ON %s TO %s%s', privilege_type, ' (' || quote_ident(attname) || ')', t.name,
        CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM t, new, grants g WHERE g.oid = t.oid AND grantee <> t.relowner
      AND (attname IS NULL OR attname IN (SELECT a.attname FROM pg_attribute a WHERE a.attrelid = new.oid))
    UNION SELECT 'after', 4, definition FROM views
)
SELECT phase, text FROM statements ORDER BY place, text
