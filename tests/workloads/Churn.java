// What makes a JVM's stacks hard to read, one mode at a time.
// Build: javac -g -d classes Churn.java
// Run:   java -cp classes Churn MODE
//   unload   Left and Right are loaded, run and unloaded in turn, so that each takes the
//            other's memory. Left.run is only ever under left, and Right.run under right.
//   native   compress spends its time in zlib, through JNI; allocate keeps the collector busy.
//   threads  task > resumed > spin on threads that have been parked: virtual ones where
//            the JDK has them.
import java.io.IOException;
import java.io.InputStream;
import java.util.Random;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.zip.Deflater;

public class Churn {
    public static volatile long sink;

    public static class Left implements Runnable {
        public void run() {
            for (long i = 0, x = 1; i < 30_000_000; i++) {
                if ((x = x * 31 + (x >>> 7) + i) == 0) sink++;
            }
        }
    }

    public static class Right implements Runnable {
        public void run() {
            for (long i = 0, x = 1; i < 30_000_000; i++) {
                if ((x = x * 37 + (x >>> 9) + i) == 0) sink++;
            }
        }
    }

    static class Loader extends ClassLoader {
        Runnable create(String name) throws IOException, ReflectiveOperationException {
            try (InputStream file = Churn.class.getResourceAsStream(name + ".class")) {
                byte[] bytes = new byte[1 << 16];
                return (Runnable) defineClass(name, bytes, 0, file.read(bytes)).getConstructor().newInstance();
            }
        }
    }

    static void left() throws Exception {
        new Loader().create("Churn$Left").run();
    }

    static void right() throws Exception {
        new Loader().create("Churn$Right").run();
    }

    /** After the first rounds, no pause lets a profiler catch up before the class goes. */
    static void unload(int round) throws InterruptedException {
        Thread.sleep(round < 2 ? 500 : 0);
        System.gc();
    }

    static void compress() {
        byte[] input = new byte[1 << 20];
        new Random(1).nextBytes(input);
        for (int round = 0; round < 12; round++) {
            Deflater deflater = new Deflater();
            deflater.setInput(input);
            deflater.finish();
            sink += deflater.deflate(new byte[2 << 20]);
            deflater.end();
        }
    }

    static void allocate() {
        int[][] kept = new int[200_000][];
        for (int i = 0; i < 6_000_000; i++) {
            kept[i % kept.length] = new int[8];
        }
        sink += kept[0].length;
    }

    static void spin() {
        for (int i = 0; i < 3_000_000; i++) sink++;
    }

    static void resumed(int depth) {
        if (depth > 0) {
            resumed(depth - 1);
            return;
        }
        LockSupport.parkNanos(1_000_000);
        spin();
    }

    static void task() {
        resumed(40);
    }

    static ExecutorService executor() throws ReflectiveOperationException {
        if (Double.parseDouble(System.getProperty("java.specification.version")) < 21) {
            return Executors.newFixedThreadPool(2);
        }
        return (ExecutorService) Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
    }

    public static void main(String[] args) throws Exception {
        if (args[0].equals("unload")) {
            for (int round = 0; round < 8; round++) {
                left();
                unload(round);
                right();
                unload(round);
            }
        } else if (args[0].equals("native")) {
            allocate();
            compress();
        } else {
            ExecutorService executor = executor();
            for (int i = 0; i < 30; i++) executor.execute(Churn::task);
            executor.shutdown();
            executor.awaitTermination(1, TimeUnit.HOURS);
        }
    }
}
