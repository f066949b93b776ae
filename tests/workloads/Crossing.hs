-- Haskell that calls C, and is called back.
-- Build: ghc -O -g -threaded -rtsopts -outputdir build-crossing -o crossing-hs Crossing.hs crossing.c
-- Run:   ./crossing-hs unsafe     outer > viaUnsafe > c_spin
--        ./crossing-hs safe       outer > viaSafe > c_spin, while another thread keeps the collector moving stacks
--        ./crossing-hs callback   outer > viaRelay > c_relay > back > c_spin; a number after it is how often
--        ./crossing-hs collect    outer > litter, which spends most of its time in the collector
{-# LANGUAGE BangPatterns #-}
module Main (main) where

import Control.Concurrent (forkIO, newEmptyMVar, putMVar, takeMVar, threadDelay)
import Control.Monad (forever)
import Foreign.Ptr (FunPtr)
import System.Environment (getArgs)
import System.Mem (performGC)

foreign import ccall unsafe "c_spin" spinUnsafe :: Int -> IO Int
foreign import ccall safe "c_spin" spinSafe :: Int -> IO Int
foreign import ccall safe "c_relay" relay :: FunPtr (Int -> IO Int) -> Int -> IO Int
foreign import ccall "wrapper" wrap :: (Int -> IO Int) -> IO (FunPtr (Int -> IO Int))

viaUnsafe, viaSafe, back, litter :: Int -> IO Int
viaUnsafe !seed = spinUnsafe seed >>= \n -> pure $! n + 1
{-# NOINLINE viaUnsafe #-}
viaSafe !seed = spinSafe seed >>= \n -> pure $! n + 2
{-# NOINLINE viaSafe #-}
back !seed = spinUnsafe seed >>= \n -> pure $! n + 3
{-# NOINLINE back #-}
litter !seed = pure $! length (reverse [seed .. seed + 200000])
{-# NOINLINE litter #-}

viaRelay :: FunPtr (Int -> IO Int) -> Int -> IO Int
viaRelay function !seed = relay function seed >>= \n -> pure $! n + 4
{-# NOINLINE viaRelay #-}

outer :: (Int -> IO Int) -> Int -> Int -> IO Int
outer _ 0 !acc = pure acc
outer work k !acc = work acc >>= outer work (k - 1)
{-# NOINLINE outer #-}

main :: IO ()
main = do
  mode : more <- getArgs
  let rounds = read (head (more ++ ["80"]))
  work <- case mode of
    "unsafe" -> pure viaUnsafe
    "safe" -> viaSafe <$ forkIO (forever (performGC >> threadDelay 1000))
    "callback" -> viaRelay <$> wrap back
    _ -> pure litter
  -- Unlike the main thread, a forked one starts with a stack that is small enough to be moved.
  done <- newEmptyMVar
  _ <- forkIO (outer work rounds 1 >>= putMVar done)
  takeMVar done >>= print
