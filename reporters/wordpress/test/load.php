<?php

// Loads Debian's WordPress, with this folder as its wp-content.

define('ABSPATH', '/usr/share/wordpress/');
define('WP_CONTENT_DIR', __DIR__);
define('WP_HOME', 'http://127.0.0.1');
define('WP_SITEURL', WP_HOME);
define('DB_HOST', '127.0.0.1:' . getenv('DATABASE_PORT'));
define('DB_NAME', 'shop');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('DISABLE_WP_CRON', true);
$table_prefix = 'wp_';
require ABSPATH . 'wp-settings.php';
