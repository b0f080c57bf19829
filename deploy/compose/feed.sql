-- Lets Seawall follow the shop's tables, and look up the rows of a join.
CREATE ROLE seawall LOGIN REPLICATION PASSWORD 'seawall';
GRANT SELECT ON makers, products TO seawall;
ALTER TABLE makers REPLICA IDENTITY FULL;
ALTER TABLE products REPLICA IDENTITY FULL;
CREATE PUBLICATION seawall FOR TABLE makers, products;
