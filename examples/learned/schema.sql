CREATE TABLE makers (id int PRIMARY KEY, name text);
CREATE TABLE products (
    id int PRIMARY KEY, slug text UNIQUE, name text, price int, stock int, maker int REFERENCES makers
);
INSERT INTO makers VALUES (1, 'Dyke & Sons'), (2, 'Polder Works');
INSERT INTO products VALUES (1, 'spade', 'Spade', 25, 10, 1), (2, 'pump', 'Pump', 300, 2, 2);
