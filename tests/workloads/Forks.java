// Runs a benchmark in JVMs of its own, one after another, as JMH does: each is started
// from this JVM's home with its class path, and its output comes back through a pipe.
// Build: javac -g -d classes Forks.java
// Run:   java -cp classes Forks COUNT MAIN-CLASS
import java.nio.file.Path;

public class Forks {
    public static void main(String[] args) throws Exception {
        String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
        for (int fork = 1; fork <= Integer.parseInt(args[0]); fork++) {
            ProcessBuilder builder =
                    new ProcessBuilder(java, "-cp", System.getProperty("java.class.path"), args[1]);
            Process process = builder.redirectErrorStream(true).start();
            System.out.println("# Fork " + fork + ": pid " + process.pid());
            process.getInputStream().transferTo(System.out);
            if (process.waitFor() != 0) {
                System.exit(1);
            }
        }
    }
}
