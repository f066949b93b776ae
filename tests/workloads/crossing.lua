-- Spends a part of its time under each of several chains of calls. A comment marks each line that a test expects.
-- Run: lua5.4 crossing.lua, or luajit crossing.lua

function hot(acc)
  local last = 50000
  for i = 1, last do acc = (acc * 31 + i) % 16777213 end -- hot
  return acc
end

function spin(seconds)
  local stop = os.clock() + (seconds or 0.12)
  while os.clock() < stop do hot(1) end -- spin
end

local shop = { Cart = {} }
package.loaded.shop = shop

local function weigh(...) spin() end

function shop.Cart:total()
  string.gsub("a", ".", function(item)
    weigh(1, 2) -- total
  end)
end

function shop.open() shop.Cart:total() end

function descend(depth)
  if depth == 0 then spin() else descend(depth - 1) end
end

function resumed() spin() end

function guarded()
  coroutine.yield()
  resumed()
end

function in_coroutine()
  local worker = coroutine.create(function() pcall(guarded) end)
  coroutine.resume(worker)
  coroutine.resume(worker)
end

function look_up() spin() end

function by_metamethod()
  local _ = setmetatable({}, { __index = look_up }).missing
end

function litter()
  local stop = os.clock() + 0.12
  while os.clock() < stop do
    local kept = {}
    for i = 1, 5000 do kept[i] = { i } end
  end
end

-- An emulated recorder takes this long to learn the interpreter.
if os.getenv("EMBERPROF_TEST_MACHINE") then spin(1) end
shop.open()
descend(3000)
in_coroutine()
by_metamethod()
litter()
for n = 1, 20 do
  local source = "local function spin_N() spin(0.025) end local function made_N() spin_N() end made_N()"
  load((source:gsub("N", n)))()
  collectgarbage()
end
