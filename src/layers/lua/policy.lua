-- The server's eviction policy, once for each key. Managed servers often forbid CONFIG, but not INFO.
local policy, answers = string.match(call('INFO', 'memory'), 'maxmemory_policy:([%w-]+)'), {}
for at = 1, #KEYS do
  answers[at] = policy or ''
end
return answers
