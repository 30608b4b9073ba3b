-- Writes rows for the owner of a shard, each row all or nothing. docs/formats.md describes what is stored.
--
-- KEYS  the rows, then the hash of fences if there is a shard
-- ARGV  the version; in MessagePack, the rows and then the name of their stamp's field unless it is `_v`;
--       the shard, or nothing to fence each row by its own stamp; the version of the request before this one, or nothing
-- row   {operation, digest, expiry, index of the last value, field, value, ..., field to remove, ...}
--
-- Returns {DONE, index of each mismatched row, ...}, {OVERTAKEN, the later version} or {GAP}.
-- Any other operation sets fields, whatever the hash holds.
local WHOLE, DELTA, DELETE, CHECK = 1, 2, 3, 4
local DONE, OVERTAKEN, GAP = 0, 1, 2
local EPOCH_DIGITS = 11
-- The digest in a shared hash, which stays when its row goes.
local NO_ROW = '000000000001'
local call, pcall_redis, sub = redis.call, redis.pcall, string.sub
local version, shard, follows = ARGV[1], ARGV[3], ARGV[4]

if shard then
  local fence = KEYS[#KEYS]
  local seen = call('HGET', fence, shard) or ''
  if seen > version then return {OVERTAKEN, seen} end
  if follows and seen < follows then return {GAP} end
  call('HSET', fence, shard, version)
end

local reply, rows, field = {DONE}, cmsgpack.unpack(ARGV[2])
field = field or '_v'
for index, row in ipairs(rows) do
  local key, operation = KEYS[index], row[1]
  local stored
  if operation == DELTA or operation == CHECK or not shard then
    stored = pcall_redis('HGET', key, field)
    -- A key of another type is as good as no row.
    if type(stored) ~= 'string' then stored = nil end
  end
  local seen = stored and not shard and sub(stored, 3, 2 + #version)
  if seen and seen > version then return {OVERTAKEN, seen} end

  local digest = stored and sub(stored, -12) or ''
  if digest == NO_ROW then digest = '' end
  if (operation == DELTA or operation == CHECK) and digest ~= row[2] then
    reply[#reply + 1] = index - 1
  elseif operation == DELETE then
    call('DEL', key)
  elseif operation == CHECK then
    -- The row is its own fence. Raise it, or a former owner's late write could undo what has just been checked.
    if seen and seen < sub(version, 1, EPOCH_DIGITS) then
      call('HSET', key, field, sub(stored, 1, 2) .. version .. sub(stored, 3 + #version))
    end
  else
    if operation == WHOLE then
      -- A full Redis refuses only a script's first write, and never a DEL.
      if not shard then call('SET', key, '') end
      call('DEL', key)
    end
    local last = row[4]
    if last > 4 then call('HSET', key, unpack(row, 5, last)) end
    if #row > last then call('HDEL', key, unpack(row, last + 1)) end
    if row[3] then call('PEXPIREAT', key, row[3]) end
  end
end
return reply
