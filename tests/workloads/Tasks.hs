-- Twenty threads wait on an MVar, in `waiting`. The program ends with its standard input.
-- Run: ghc -O -g -o tasks-hs Tasks.hs && ./tasks-hs
import Control.Concurrent
import Control.Monad

waiting :: MVar Int -> IO ()
waiting box = takeMVar box >>= print
{-# NOINLINE waiting #-}

main :: IO ()
main = do
  box <- newEmptyMVar
  replicateM_ 20 (forkIO (waiting box))
  input <- getContents
  unless (null input) (putMVar box 0)
