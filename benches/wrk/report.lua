-- Prints wrk's totals as one line of JSON. Times are in microseconds.
return function(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests":%d,"duration":%d,"bad_status":%d,"broken":%d,"p99":%d,"slowest":%d}',
    summary.requests, summary.duration, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(99), latency.max))
end
