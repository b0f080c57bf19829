//! The database change feed, and purges that wait for a time.
