<?php

// The application that reporters/tests asks.

require __DIR__ . '/load.php';

$name = fn ($id) => $wpdb->get_var($wpdb->prepare('select name from items where id = %d', $id));
[, $case, $ids] = explode('/', $_SERVER['REQUEST_URI'] . '/');
switch ($case) {
    case 'items':
        exit(implode(',', array_map($name, explode(',', $ids))));
    case 'twenty':
        exit(implode(',', array_map($name, range(1, 20))));
    case 'headers':
        exit(json_encode($_SERVER));
    case 'failed':
        $wpdb->query('select name from no_items');
        exit($wpdb->last_error ? 'caught' : '');
    case 'stream':
        echo 'item';
        ob_flush();
        flush();
        exit(substr($name(1), 4));
    case 'large':
        $noise = bin2hex(random_bytes(4000));
        exit($wpdb->get_var("select name from items where id = 1 and name <> '$noise'"));
    case 'second':
        exit((new wpdb(DB_USER, DB_PASSWORD, 'other', DB_HOST))->get_var('select name from items where id = 1'));
    case 'run':
        do_action('seawall_incomplete');
        $wpdb->query(hex2bin($ids));
        break;
    case 'declared':
        do_action('seawall_incomplete');
        break;
    case 'cached':
        wp_using_ext_object_cache(true);
        break;
}
echo 'item 1';
