//! Real MariaDB and MySQL servers on loopback.
