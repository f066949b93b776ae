# Call chain outer > anonymous function > inner > hot in Elixir.
# Run: elixir chain.exs
defmodule Chain do
  def outer(rounds), do: Enum.reduce(1..rounds, 1, fn _, acc -> inner(acc) + 2 end) + 1

  defp inner(seed), do: hot(6_000_000, seed) + 1

  defp hot(0, acc), do: acc
  defp hot(n, acc), do: hot(n - 1, Bitwise.band(acc * 31 + n, 0xFFFFFF))
end

IO.puts(Chain.outer(50))
