/** Spends nearly all its time in one compiled method. */
public class Spin {
    static long spin(long state) {
        for (int i = 0; i < 1_000_000; i++) {
            state = state * 6364136223846793005L + (state >>> 7);
        }
        return state;
    }

    public static void main(String[] arguments) {
        long state = 1;
        for (int round = 0; round < 600; round++) {
            state = spin(state);
        }
        System.out.println(state);
    }
}
