%% Erlang that leaves its own code, or replaces it.
%% Build: erlc crossing.erl
%% Run:   erl -noshell -s crossing MODE -s erlang halt
%%        collect   litter > build keeps a heap so large that dirty schedulers collect it
%%        dirty     outer > make_key, which calls a NIF on a dirty scheduler
%%        reload    made_N > spin_N, in modules that are loaded where purged ones were
%%        deep      hot under 50,000 frames of descend
%%        regrow    resize, under 50,000 frames of climb, makes the heap that holds them grow and shrink
%%        parallel  left > hot and right > hot, each in a process of its own
%%        stale     churn calls dig and wide in turn, so that wide's new frame holds dig's old return addresses
-module(crossing).
-export([collect/0, dirty/0, reload/0, deep/0, regrow/0, parallel/0, stale/0, hot/2]).

hot(0, Acc) -> Acc;
hot(N, Acc) -> hot(N - 1, (Acc * 31 + N) band 16#ffffff).

collect() -> io:format("~b~n", [litter(8, 0)]).

litter(0, Sum) -> Sum;
litter(N, Sum) -> litter(N - 1, Sum + length(build(1000000, []))).

build(0, Cells) -> Cells;
build(N, Cells) -> build(N - 1, [{N, N} | Cells]).

dirty() -> io:format("~b~n", [outer(6, 0)]).

outer(0, Sum) -> Sum;
outer(N, Sum) -> outer(N - 1, Sum + make_key()).

make_key() -> tuple_size(crypto:generate_key(rsa, {2048, 65537})).

reload() -> lists:foreach(fun load_and_run/1, lists:seq(100, 115)).

load_and_run(N) ->
    Source = ["-module(made).", "-export([made_N/0]).", "made_N() -> spin_N() + 1.",
              "spin_N() -> crossing:hot(15000000, 1) + 1."],
    Numbered = fun(Text) -> lists:flatten(string:replace(Text, "N", integer_to_list(N), all)) end,
    Parse = fun(Text) -> element(2, erl_parse:parse_form(element(2, erl_scan:string(Numbered(Text))))) end,
    {ok, made, Code} = compile:forms(lists:map(Parse, Source)),
    {module, made} = code:load_binary(made, "made.erl", Code),
    apply(made, list_to_atom(Numbered("made_N")), []),
    code:delete(made),
    code:purge(made).

deep() -> io:format("~b~n", [descend(50000)]).

descend(0) -> hot(200000000, 1) + 1;
descend(N) -> descend(N - 1) bxor N.

regrow() -> io:format("~b~n", [climb(50000)]).

climb(0) -> resize(400) + 1;
climb(N) -> climb(N - 1) bxor N.

resize(0) -> 0;
resize(N) -> _ = length(build(N rem 8 * 6000, [])), garbage_collect(), garbage_collect(), resize(N - 1).

parallel() ->
    Workers = [spawn_monitor(Work) || Work <- [fun left/0, fun right/0]],
    [receive {'DOWN', Ref, _, _, _} -> ok end || {_, Ref} <- Workers].

left() -> hot(100000000, 1) + 1.

right() -> hot(100000000, 2) + 1.

stale() -> io:format("~b~n", [churn(80000000, {1, 2, 3, 4, 5, 6})]).

churn(0, _Six) -> 0;
churn(N, Six) -> churn(N - 1 + dig(8) * wide(Six), Six).

dig(0) -> 0;
dig(N) -> dig(N - 1) band N.

wide({A, B, C, D, E, F}) -> dig(0) + A + B + C + D + E + F.
