// Three threads wait for a monitor that evict() sleeps with; innocent() sleeps as long and holds nothing.
// Run: java Monitors
public class Monitors {
    static final Object cache = new Object();
    static volatile boolean done;

    static void request() {
        synchronized (cache) {}
    }

    static void evict() throws InterruptedException {
        synchronized (cache) {
            Thread.sleep(50);
        }
    }

    static void innocent() throws InterruptedException {
        Thread.sleep(50);
    }

    public static void main(String[] arguments) throws InterruptedException {
        for (int i = 0; i < 3; i++) {
            new Thread(() -> {
                while (!done) {
                    request();
                    java.util.concurrent.locks.LockSupport.parkNanos(1_000_000);
                }
            }).start();
        }
        for (int i = 0; i < 12; i++) {
            evict();
            innocent();
        }
        done = true;
    }
}
