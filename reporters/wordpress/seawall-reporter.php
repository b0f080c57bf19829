<?php

/**
 * Plugin Name: Seawall reporter
 * Description: Tells Seawall which SQL each answer was made from. Belongs in wp-content/mu-plugins.
 * Version: 0.2.0
 * Requires PHP: 8.0
 * License: MIT OR Apache-2.0
 */

declare(strict_types=1);

namespace Seawall;

final class Reporter
{
    private const MOST_STATEMENTS = 1000;
    /** A body that outgrows this is sent in parts, and so counts as streamed. */
    private const MOST_BUFFERED_BYTES = 8 << 20;
    private const READING_VERB = '~^(?:[\s(]|--.*\n|/\*(?:[^*]|\*(?!/))*\*/)*'
        . '(select|with|explain|show|describe|set|begin|start|commit|rollback|savepoint|release)\b~i';

    /** @var array<string, true> */
    private array $statements = [];
    private int $queries = 0;
    private bool $wrote = false;
    private ?string $reason = null;

    private function __construct(private \wpdb $database, private ?string $id)
    {
    }

    public static function start(\wpdb $database): void
    {
        $key = self::setting('SEAWALL_REPORT_KEY');
        if (strlen($key) < 16) {
            return;
        }
        $offered = self::takeHeader('HTTP_SEAWALL_REPORT');
        $id = self::takeHeader('HTTP_SEAWALL_REPORT_ID');
        if (!hash_equals($key, $offered)) {
            return;
        }
        $reporter = new self($database, preg_match('/^[A-Za-z0-9]{1,64}$/D', $id) ? $id : null);
        $reporter->recordEarlierQueries();
        add_filter('query', [$reporter, 'record'], PHP_INT_MAX);
        add_action('seawall_incomplete', [$reporter, 'refuse']);
        ob_start([$reporter, 'addHeader'], self::MOST_BUFFERED_BYTES);
    }

    public function record(mixed $sql): mixed
    {
        if (is_string($sql) && $sql !== '') {
            $this->queries++;
            $this->wrote = $this->wrote || self::mayWrite($sql);
            if (count($this->statements) < self::MOST_STATEMENTS) {
                $this->statements[$sql] = true;
            } else {
                $this->refuse('size');
            }
        }
        return $sql;
    }

    public function refuse(mixed $reason): void
    {
        $this->reason ??= in_array($reason, ['cache', 'databases', 'stream', 'size'], true) ? $reason : 'other';
    }

    /** Runs whenever the output buffer is emptied. A later header replaces one that wasn't sent. */
    public function addHeader(string $output, int $phase): string
    {
        if (!headers_sent()) {
            $whole = ($phase & PHP_OUTPUT_HANDLER_FINAL) && did_action('shutdown');
            header('Seawall-Reads: ' . $this->header($whole));
        }
        return $output;
    }

    /** WordPress loads its options before any plugin, and remembers just the last query. */
    private function recordEarlierQueries(): void
    {
        $saved = array_column($this->database->queries ?? [], 0);
        array_map([$this, 'record'], $saved ?: [$this->database->last_query]);
        if ($this->queries !== $this->database->num_queries) {
            $this->refuse('other');
        }
    }

    private function header(bool $whole): string
    {
        $name = (string) $this->database->dbname;
        $followed = self::setting('SEAWALL_REPORT_DATABASE');
        $reason = $this->reason ?? match (true) {
            wp_using_ext_object_cache() || (defined('WP_CACHE') && WP_CACHE) => 'cache',
            // The filter runs for every wpdb, but each counts only its own queries.
            $this->database::class !== 'wpdb' || $this->queries !== $this->database->num_queries => 'databases',
            $followed !== '' && $followed !== $name => 'databases',
            !$whole => 'stream',
            default => null,
        };
        if ($reason === null) {
            $describe = fn ($sql) => ['sql' => (string) $sql, 'params' => []];
            $statements = array_map($describe, array_keys($this->statements));
            $database = $followed === '' && $name !== '' ? $name : null;
            $value = $this->encode(['complete' => true, 'database' => $database, 'statements' => $statements]);
            if ($value !== null && strlen($value) <= ((int) self::setting('SEAWALL_REPORT_LIMIT') ?: 3072)) {
                return $value;
            }
            $reason = $value === null ? 'other' : 'size';
        }
        $wrote = $this->wrote ?: null;
        $fields = ['complete' => false, 'reason' => $reason, 'wrote' => $wrote, 'statements' => []];
        return (string) $this->encode($fields);
    }

    /**
     * Null if a statement isn't UTF-8, or PHP lacks zlib.
     *
     * @param array<string, mixed> $fields
     */
    private function encode(array $fields): ?string
    {
        $json = json_encode(array_filter(['v' => 1, 'id' => $this->id] + $fields, fn ($value) => $value !== null));
        return $json && function_exists('gzcompress') ? base64_encode((string) gzcompress($json)) : null;
    }

    /** Goes by the leading verb, and looks further only where a write can follow it. wpdb sends one statement. */
    private static function mayWrite(string $sql): bool
    {
        if (!preg_match(self::READING_VERB, $sql, $verb)) {
            return true;
        }
        $nests = in_array(strtolower($verb[1]), ['with', 'explain'], true);
        return $nests && preg_match('/\b(?:insert|update|delete)\b/i', $sql);
    }

    private static function takeHeader(string $variable): string
    {
        $value = (string) ($_SERVER[$variable] ?? '');
        unset($_SERVER[$variable], $_ENV[$variable]);
        return $value;
    }

    /** From wp-config.php or the environment, which PHP-FPM clears by default. */
    private static function setting(string $name): string
    {
        return (string) (defined($name) ? constant($name) : getenv($name));
    }
}

Reporter::start($GLOBALS['wpdb']);
