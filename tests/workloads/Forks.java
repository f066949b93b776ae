// Runs a benchmark in JVMs of its own, one after another, as JMH does: each is started
// from this JVM's home with its class path, and its output comes back through a pipe.
// Build: javac -g -d classes Forks.java
// Run:   java -cp classes Forks COUNT MAIN-CLASS
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Paths;

public class Forks {
    public static void main(String[] args) throws Exception {
        String java = Paths.get(System.getProperty("java.home"), "bin", "java").toString();
        for (int fork = 1; fork <= Integer.parseInt(args[0]); fork++) {
            ProcessBuilder builder =
                    new ProcessBuilder(java, "-cp", System.getProperty("java.class.path"), args[1]);
            Process process = builder.redirectErrorStream(true).start();
            // JDK 8 has no other way to tell a process's id.
            String pid = Files.readAllLines(Paths.get("/proc/thread-self/children")).get(0).trim();
            System.out.println("# Fork " + fork + ": pid " + pid);
            new BufferedReader(new InputStreamReader(process.getInputStream())).lines().forEach(System.out::println);
            if (process.waitFor() != 0) {
                System.exit(1);
            }
        }
    }
}
