-- What the table ?1 has, and the table ?2 lacks. The model's own key may change.
WITH owners(owner) AS (
    SELECT ?1 UNION SELECT ?2
), uniques(owner, name, columns) AS (
    SELECT owner, l.name, (SELECT group_concat(coalesce(lower(name), '')) FROM pragma_index_info(l.name))
    FROM owners, pragma_index_list(owner) l WHERE l."unique" AND l.origin <> 'pk'
    -- A primary key has no name that tells whose it is, so any other may take its place.
    UNION ALL SELECT owner, NULL, group_concat(lower(c.name) ORDER BY c.pk) FROM owners, pragma_table_info(owner) c WHERE c.pk GROUP BY owner
), indexes(owner, name, columns) AS (
    SELECT owner, l.name, (SELECT group_concat(coalesce(lower(name), '')) FROM pragma_index_info(l.name))
    FROM owners, pragma_index_list(owner) l WHERE NOT l."unique"
), checked(owner) AS (
    SELECT lower(name) FROM sqlite_schema WHERE type = 'table' AND replace(replace(replace(replace(sql, ' ', ''), char(9), ''), char(10), ''), char(13), '') LIKE '%check(%'
), triggers(owner) AS (
    SELECT lower(tbl_name) FROM sqlite_schema WHERE type = 'trigger'
)
SELECT 'constraint', 'its constraint ' || name FROM uniques
WHERE owner = ?1 AND rtrim(name, '0123456789') NOT IN (?1 || '_uq', ?1 || '_pk') AND columns NOT IN (SELECT columns FROM uniques WHERE owner = ?2)
UNION SELECT 'constraint', 'its primary key' FROM uniques
WHERE owner = ?1 AND name IS NULL AND NOT EXISTS (SELECT 1 FROM uniques WHERE owner = ?2)
UNION SELECT 'constraint', 'its index ' || name FROM indexes
WHERE owner = ?1 AND columns NOT IN (SELECT columns FROM indexes WHERE owner = ?2 UNION SELECT columns FROM uniques WHERE owner = ?2)
  AND NOT EXISTS (SELECT 1 FROM pragma_index_info(indexes.name) i WHERE lower(i.name) NOT IN (SELECT lower(name) FROM pragma_table_xinfo(?2)))
UNION SELECT 'constraint', 'the default of its column ' || a.name FROM pragma_table_xinfo(?1) a JOIN pragma_table_xinfo(?2) b ON lower(a.name) = lower(b.name)
WHERE a.dflt_value IS NOT NULL AND b.dflt_value IS NOT a.dflt_value
UNION SELECT 'constraint', 'the NOT NULL of its column ' || a.name FROM pragma_table_xinfo(?1) a JOIN pragma_table_xinfo(?2) b ON lower(a.name) = lower(b.name)
WHERE a."notnull" > b."notnull" AND NOT EXISTS (SELECT 1 FROM uniques WHERE owner = ?1 AND instr(',' || columns || ',', ',' || lower(a.name) || ','))
UNION SELECT 'constraint', 'its CHECK' FROM checked WHERE owner = lower(?1) AND lower(?2) NOT IN checked
UNION SELECT 'obstacle', 'its foreign key on ' || "from" FROM pragma_foreign_key_list(?1)
WHERE lower("from") NOT IN (SELECT lower("from") FROM pragma_foreign_key_list(?2))
UNION SELECT 'obstacle', 'its triggers'
WHERE (SELECT count(*) FROM triggers WHERE owner = lower(?1)) > (SELECT count(*) FROM triggers WHERE owner = lower(?2))
