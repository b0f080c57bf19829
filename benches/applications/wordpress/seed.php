<?php

// php seed.php SITE install|fill. Filling prints each user's credentials.

define('WP_INSTALLING', $argv[2] === 'install');
$_SERVER['HTTP_HOST'] = 'app.test';
require "$argv[1]/wp-load.php";
add_filter('pre_wp_mail', '__return_false');
add_filter('pre_http_request', fn () => new WP_Error('offline', 'This site makes no requests.'));

if (WP_INSTALLING) {
    require ABSPATH . 'wp-admin/includes/upgrade.php';
    wp_install('A blog', 'admin', 'admin@example.com', true, '', wp_generate_password());
    foreach (['comments_notify', 'moderation_notify', 'default_pingback_flag', 'ping_sites'] as $option) {
        update_option($option, '');
    }
    update_option('permalink_structure', '/%postname%/');
    exit;
}

mt_srand(1);
$users = $credentials = [];
foreach (range(1, 8) as $n) {
    $users[] = $id = wp_insert_user([
        'user_login' => "user$n",
        'user_pass' => wp_generate_password(),
        'user_email' => "user$n@example.com",
        'role' => 'editor',
    ]);
    [$password] = WP_Application_Passwords::create_new_application_password($id, ['name' => 'replay']);
    $cookie = wp_generate_auth_cookie($id, time() + DAY_IN_SECONDS, 'logged_in');
    $credentials[] = [
        'Authorization' => 'Basic ' . base64_encode("user$n:$password"),
        'Cookie' => LOGGED_IN_COOKIE . '=' . rawurlencode($cookie),
    ];
}
$categories = array_map(fn ($n) => wp_insert_term("Category $n", 'category')['term_id'], range(1, 8));
$paragraphs = str_repeat('<p>' . str_repeat('Words fill this paragraph. ', 12) . '</p>', 4);
foreach (range(1, 100) as $n) {
    $topic = $n % 20 + 1;
    wp_insert_post([
        'import_id' => 1000 + $n,
        'post_title' => "Post $n",
        'post_content' => "<p>On topic$topic.</p>$paragraphs",
        'post_status' => 'publish',
        'post_date' => gmdate('Y-m-d H:i:s', 1700000000 - $n * DAY_IN_SECONDS),
        'post_author' => $users[$n % 8],
        'post_category' => [$categories[$n % 8]],
        'tags_input' => ["Tag $topic", 'Tag ' . mt_rand(1, 20)],
    ]);
    foreach (range(1, 3) as $c) {
        wp_insert_comment([
            'comment_post_ID' => 1000 + $n,
            'comment_author' => "Visitor $c",
            // Without an address, WordPress picks the avatar's server at random for each answer.
            'comment_author_email' => "visitor$c@example.com",
            'comment_content' => "Comment $c on post $n",
            'comment_date' => gmdate('Y-m-d H:i:s', 1700000000 + $n * 10 + $c),
        ]);
    }
}
foreach (range(1, 5) as $n) {
    $page = ['post_type' => 'page', 'post_status' => 'publish', 'post_author' => 1];
    wp_insert_post($page + ['post_title' => "Page $n", 'post_content' => $paragraphs]);
}
flush_rewrite_rules(false);
echo "\n", json_encode($credentials);
