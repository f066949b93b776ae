%% The process `churn` allocates ten times as much as the process `leak`, which keeps what it makes.
%% It prints the bytes that collections have reclaimed, once nothing is kept, to standard error.
%% Run: erlc heap.erl && erl -noshell -run heap main ROUNDS
-module(heap).
-export([main/1]).

main([Text]) ->
    Rounds = list_to_integer(Text),
    Works = [{churn, fun() -> churn(Rounds) end}, {leak, fun() -> leak(Rounds, []) end}],
    [receive {'DOWN', Monitor, _, _, normal} -> ok end || Monitor <- [start(Name, Work) || {Name, Work} <- Works]],
    {_, Words, _} = statistics(garbage_collection),
    io:format(standard_error, "~b~n", [8 * Words]),
    halt().

start(Name, Work) ->
    element(2, spawn_monitor(fun() -> register(Name, self()), Work(), garbage_collect() end)).

churn(0) -> ok;
churn(Rounds) -> 1000 = length(build(1000, [])), churn(Rounds - 1).

leak(0, Kept) -> length(Kept);
leak(Rounds, Kept) -> leak(Rounds - 1, [build(100, []) | Kept]).

build(0, List) -> List;
build(Count, List) -> build(Count - 1, [Count | List]).
