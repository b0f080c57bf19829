-- ARGV[2..]: events. Returns the position of the last.
local seq
for i = 2, #ARGV do
  seq = append(ARGV[i])
end
return { epoch, seq }
