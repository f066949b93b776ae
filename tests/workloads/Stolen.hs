-- Reads the clock for two seconds under 30 frames, and prints the part of that time in which it did not run.
-- Build: ghc -v0 -O1 -o stolen-hs Stolen.hs
{-# LANGUAGE BangPatterns #-}
import Data.Word (Word64)
import GHC.Clock (getMonotonicTimeNSec)

watch :: Word64 -> Word64 -> Word64 -> IO Word64
watch !end !previous !gaps
  | previous >= end = pure gaps
  | otherwise = do
      now <- getMonotonicTimeNSec
      watch end now (if now - previous > 1500 then gaps + now - previous else gaps)
{-# NOINLINE watch #-}

dive :: Int -> IO Word64
dive 0 = getMonotonicTimeNSec >>= \start -> watch (start + 2000000000) start 0
dive depth = dive (depth - 1) >>= \gaps -> pure $! gaps + 1
{-# NOINLINE dive #-}

main :: IO ()
main = dive 30 >>= \gaps -> print (fromIntegral gaps / 2e9 :: Double)
