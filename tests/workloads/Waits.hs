-- Waits in a safe foreign call, from code that has neither a symbol nor debug information.
-- Build: ghc -O -threaded -outputdir build-waits -o waits-hs Waits.hs
import Foreign
import Foreign.C

foreign import ccall "epoll_create1" create :: CInt -> IO CInt
foreign import ccall safe "epoll_wait" await :: CInt -> Ptr () -> CInt -> CInt -> IO CInt

main :: IO ()
main = create 0 >>= \poller -> allocaBytes 16 (\event -> await poller event 1 100000) >>= print
