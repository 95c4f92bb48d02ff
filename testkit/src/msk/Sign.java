import java.util.Map;
import javax.security.sasl.SaslClient;
import software.amazon.msk.auth.iam.IAMClientCallbackHandler;
import software.amazon.msk.auth.iam.internals.IAMSaslClient;

/** Prints the first message that AWS's client would send to the broker named by the argument. */
public class Sign {
    public static void main(String[] arguments) throws Exception {
        IAMClientCallbackHandler handler = new IAMClientCallbackHandler();
        handler.configure(Map.of(), "AWS_MSK_IAM", java.util.List.of());
        var factory = new IAMSaslClient.IAMSaslClientFactory();
        String[] mechanisms = factory.getMechanismNames(Map.of());
        SaslClient client = factory.createSaslClient(mechanisms, null, "kafka", arguments[0], Map.of(), handler);
        System.out.write(client.evaluateChallenge(new byte[0]));
        System.out.flush();
    }
}
