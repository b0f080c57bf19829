//! Which functions, operators and casts are known to read no table and to be repeatable, apart from
//! telling the time.
//!
//! The servers' own are listed here, since PostgreSQL marks `table_to_xml` as stable just like `now`.

use std::{collections::HashMap, sync::LazyLock};

use super::refusal::{Name, Refusal};
use crate::feed::catalog::{Catalog, Definitions, Dialect, Function};

const AGGREGATES: &str = "any_value avg bit_and bit_or bit_xor count cume_dist dense_rank \
    first_value grouping json_arrayagg json_objectagg lag last_value lead max min nth_value ntile \
    percent_rank percentile_cont percentile_disc rank row_number stddev stddev_pop stddev_samp sum \
    var_pop var_samp variance";

const POSTGRES_AGGREGATES: &str = "array_agg bool_and bool_or corr covar_pop covar_samp every \
    json_agg json_object_agg jsonb_agg jsonb_object_agg mode range_agg regr_avgx regr_avgy \
    regr_count regr_intercept regr_r2 regr_slope string_agg";

const MYSQL_AGGREGATES: &str = "group_concat median std";

const SCALARS: &str = "abs acos ascii asin atan atan2 bit_count bit_length ceil ceiling \
    char_length character_length coalesce concat concat_ws cos cot current_date current_time \
    current_timestamp date degrees exp floor format greatest json_array json_object json_query \
    json_value least left length ln localtime localtimestamp log log10 lower lpad ltrim md5 mod \
    now nullif octet_length pi pow power radians regexp_instr regexp_like regexp_replace \
    regexp_substr repeat replace reverse right round row rpad rtrim sign sin sqrt substr substring \
    tan time timestamp trim upper version";

const POSTGRES_SCALARS: &str = "age array array_append array_cat array_dims array_fill \
    array_length array_lower array_ndims array_position array_positions array_prepend array_remove \
    array_replace array_to_json array_to_string array_to_tsvector array_upper btrim cardinality \
    cbrt chr clock_timestamp convert_from convert_to current_catalog current_database \
    current_schema date_bin date_part date_trunc daterange decode div encode gcd generate_series \
    generate_subscripts host initcap int4range int8range isempty isfinite json_array_elements \
    json_array_elements_text json_array_length json_build_array json_build_object json_each \
    json_each_text json_exists json_extract_path json_extract_path_text json_object_keys \
    json_strip_nulls json_to_record json_to_recordset json_typeof jsonb_array_elements \
    jsonb_array_elements_text jsonb_array_length jsonb_build_array jsonb_build_object \
    jsonb_contains jsonb_each jsonb_each_text jsonb_exists jsonb_exists_all jsonb_exists_any \
    jsonb_extract_path jsonb_extract_path_text jsonb_insert jsonb_object jsonb_object_keys \
    jsonb_path_exists jsonb_path_match jsonb_path_query jsonb_path_query_array \
    jsonb_path_query_first jsonb_pretty jsonb_set jsonb_strip_nulls jsonb_to_record \
    jsonb_to_recordset jsonb_typeof justify_days justify_hours justify_interval lcm lower_inc \
    lower_inf make_date make_interval make_time make_timestamp make_timestamptz masklen network \
    normalize num_nonnulls num_nulls numnode numrange phraseto_tsquery plainto_tsquery point \
    quote_ident quote_literal quote_nullable regexp_count regexp_match regexp_matches \
    regexp_split_to_array regexp_split_to_table row_to_json setweight sha224 sha256 sha384 sha512 \
    split_part starts_with statement_timestamp string_to_array string_to_table strip strpos text \
    timezone to_char to_date to_hex to_json to_jsonb to_number to_regtype to_timestamp to_tsquery to_tsvector \
    transaction_timestamp translate trim_scale trunc ts_headline ts_rank ts_rank_cd tsrange \
    tstzrange unnest upper_inc upper_inf websearch_to_tsquery width_bucket";

const MYSQL_SCALARS: &str = "adddate addtime bin bin_to_uuid char charset collation conv \
    convert_tz crc32 curdate curtime database date_add date_format date_sub datediff day dayname \
    dayofmonth dayofweek dayofyear elt field find_in_set found_rows from_base64 from_days \
    from_unixtime hex hour if ifnull inet6_aton inet6_ntoa inet_aton inet_ntoa instr isnull \
    json_contains json_contains_path json_depth json_extract json_insert json_keys json_length \
    json_merge_patch json_merge_preserve json_overlaps json_quote json_remove json_replace \
    json_search json_set json_type json_unquote json_valid last_day lcase locate log2 makedate \
    maketime microsecond mid minute month monthname oct ord period_add period_diff point quarter \
    quote schema sec_to_time second sha sha1 sha2 soundex space st_astext st_contains st_distance \
    st_distance_sphere st_geomfromtext st_within st_x st_y str_to_date strcmp subdate \
    substring_index subtime sysdate time_format time_to_sec timediff timestampadd timestampdiff \
    to_base64 to_days to_seconds truncate ucase unhex unix_timestamp utc_date utc_time \
    utc_timestamp uuid_to_bin week weekday weekofyear year yearweek";

const CATALOG_TYPES: [&str; 5] = ["regclass", "regnamespace", "regproc", "regprocedure", "regrole"];

type Functions = HashMap<&'static str, Function>;

static POSTGRES: LazyLock<Functions> =
    LazyLock::new(|| with(POSTGRES_SCALARS, POSTGRES_AGGREGATES));
static MYSQL: LazyLock<Functions> = LazyLock::new(|| with(MYSQL_SCALARS, MYSQL_AGGREGATES));

fn with(scalars: &'static str, aggregates: &'static str) -> Functions {
    let lists = [
        (SCALARS, Function::Scalar),
        (scalars, Function::Scalar),
        (AGGREGATES, Function::Aggregate),
        (aggregates, Function::Aggregate),
    ];
    lists.iter().flat_map(|(names, kind)| names.split(' ').map(|name| (name, *kind))).collect()
}

/// A bare name may mean the server's function or a user's, so both must be known.
pub(super) fn known(catalog: &Catalog, name: &[String]) -> Result<Function, Refusal> {
    let own = |name| catalog.definitions.functions.get::<String>(name);
    let function = match (catalog.dialect, name) {
        (Dialect::MySql, [name]) => MYSQL.get(&**name).max(own(name)),
        (Dialect::Postgres, [name]) => POSTGRES.get(&**name).max(own(name)),
        (Dialect::Postgres, [schema, name]) if schema == "pg_catalog" => POSTGRES.get(&**name),
        (Dialect::Postgres, [_, name]) => own(name),
        _ => None,
    };
    let known = function.copied().filter(|function| *function != Function::Opaque);
    known.ok_or_else(|| Refusal::Function(Name::of(name.join("."))))
}

/// Refuses a query that may reach a user's operator, or a user's cast between built-in types.
pub(super) fn check_operators(catalog: &Catalog, query: &str) -> Result<(), Refusal> {
    let Definitions { operators, cast, .. } = &catalog.definitions;
    let symbol = operators.iter().find(|it| Definitions::is_implied(it) || query.contains(*it));
    let reached = symbol.map(|symbol| format!("the operator {symbol}")).or(cast.clone());
    reached.map_or(Ok(()), |name| Err(Refusal::Function(Name::of(name))))
}

/// Refuses a cast to this type if it may run a user's function, or reads PostgreSQL's own tables.
pub(super) fn check_cast(catalog: &Catalog, data_type: &str) -> Result<(), Refusal> {
    let text = data_type.to_lowercase().replace('"', "");
    let name =
        text.split(['(', '[']).next().and_then(|it| it.rsplit('.').next()).unwrap_or_default();
    let is_opaque = catalog.definitions.opaque_types.iter().any(|it| it.to_lowercase() == name);
    match is_opaque || CATALOG_TYPES.contains(&name) {
        true => Err(Refusal::Function(Name::of(format!("a cast to {name}")))),
        false => Ok(()),
    }
}
