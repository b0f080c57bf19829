<?php

// Installing would send a mail, and fetch the site's own address.
add_filter('pre_wp_mail', '__return_false');
add_filter('pre_http_request', fn () => new WP_Error('offline', 'This site makes no requests.'));
