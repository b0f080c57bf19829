CREATE TABLE blogs (
    id INTEGER PRIMARY KEY,
    author TEXT NOT NULL,
    title TEXT NOT NULL,
    published INTEGER NOT NULL,
    views INTEGER NOT NULL DEFAULT 0,
    views_version INTEGER NOT NULL DEFAULT 0
);

-- A like that was taken back keeps its row, whose version stops a late flush from reviving it.
CREATE TABLE likes (
    blog INTEGER NOT NULL,
    user TEXT NOT NULL,
    present INTEGER NOT NULL,
    version INTEGER NOT NULL,
    PRIMARY KEY (blog, user)
);

CREATE TABLE follows (
    follower TEXT NOT NULL,
    author TEXT NOT NULL,
    PRIMARY KEY (follower, author)
);

-- Authors with too many followers to push to. Their readers pull from one list of the author's own.
CREATE TABLE popular (author TEXT PRIMARY KEY);

INSERT INTO blogs (id, author, title, published, views) VALUES
    (1, 'u1', 'Why walls face the sea', 1700000000, 100),
    (2, 'u1', 'Reading a tide table', 1700000000, 7);
INSERT INTO likes VALUES (1, 'u3', 1, 0);
INSERT INTO follows VALUES ('u2', 'u1'), ('u3', 'u1'), ('u2', 'u3');
INSERT INTO popular VALUES ('u3');
