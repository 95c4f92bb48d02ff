// In Iceberg's package, because its routes and its JSON mapper are not public.
package org.apache.iceberg.rest;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import org.apache.iceberg.DataFile;
import org.apache.iceberg.DataFiles;
import org.apache.iceberg.Table;
import org.apache.iceberg.catalog.TableIdentifier;
import org.apache.iceberg.exceptions.NotAuthorizedException;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.responses.ConfigResponse;
import org.apache.iceberg.rest.responses.ErrorResponse;

/**
 * Iceberg's reference catalog behind the JDK's HTTP server, on loopback.
 *
 * <p>Each argument is KEY=VALUE: `port`; optionally `secured-port`, with `token` and `credential`; and the properties
 * of a JdbcCatalog, such as `warehouse` and `io-impl`.
 */
public class CatalogServer {
    private static final String PREFIX = "tenant-1";

    private record Reply(int status, Object body) {}

    private interface Handler {
        Reply answer(HttpExchange exchange, String path, String body) throws IOException;
    }

    private final JdbcCatalog catalog = new JdbcCatalog();
    private final RESTCatalogAdapter adapter = new RESTCatalogAdapter(catalog);
    private final Set<String> tokens = ConcurrentHashMap.newKeySet();
    private String credential;

    public static void main(String[] arguments) throws IOException {
        // SQLite takes one writer. Strict mode refuses a table in a namespace that does not exist.
        var settings = new HashMap<>(Map.of("uri", "jdbc:sqlite:catalog.db", "clients", "1", "jdbc.strict-mode", "true"));
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            settings.put(pair[0], pair[1]);
        }
        // Otherwise each reply's body waits 40 ms behind its headers.
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var server = new CatalogServer();
        server.catalog.initialize("reference", settings);
        if (settings.containsKey("secured-port")) {
            server.tokens.add(settings.get("token"));
            server.credential = settings.get("credential");
            listen(settings.get("secured-port"), server::secured);
        }
        listen(settings.get("port"), server::open);
    }

    private static void listen(String port, Handler handler) throws IOException {
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(port)), 0);
        server.setExecutor(Executors.newCachedThreadPool());
        server.createContext("/", exchange -> {
            try (exchange) {
                Reply reply = replyTo(exchange, handler);
                if (reply.body == null || exchange.getRequestMethod().equals("HEAD")) {
                    exchange.sendResponseHeaders(reply.status == 200 ? 204 : reply.status, -1);
                    return;
                }
                byte[] json = RESTObjectMapper.mapper().writeValueAsBytes(reply.body);
                exchange.getResponseHeaders().set("Content-Type", "application/json");
                exchange.sendResponseHeaders(reply.status, json.length);
                exchange.getResponseBody().write(json);
            }
        });
        server.start();
    }

    private static Reply replyTo(HttpExchange exchange, Handler handler) {
        try {
            String body = new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8);
            return handler.answer(exchange, exchange.getRequestURI().getRawPath().substring(1), body);
        } catch (IOException | RuntimeException cause) {
            var error = ErrorResponse.builder();
            RESTCatalogAdapter.configureResponseFromException(cause, error);
            if (cause instanceof com.fasterxml.jackson.core.JacksonException) {
                error.responseCode(400);
            }
            return new Reply(error.build().code(), error.build());
        }
    }

    private Reply open(HttpExchange exchange, String path, String body) throws IOException {
        if (path.equals("maintain")) {
            maintain(catalog.loadTable(TableIdentifier.parse(body)));
            return new Reply(200, null);
        }
        var method = HTTPRequest.HTTPMethod.valueOf(exchange.getRequestMethod());
        var found = Route.from(method, path);
        if (found == null || found.first() == Route.TOKENS) {
            throw new IllegalArgumentException("No route for " + method + " " + path);
        }
        Route route = found.first();
        Object parsed = route.requestClass() == null ? null : RESTObjectMapper.mapper().readValue(body, route.requestClass());
        var query = form(exchange.getRequestURI().getRawQuery());
        var variables = new HashMap<>(query);
        variables.putAll(found.second());
        var request = adapter.buildRequest(method, path, query, Map.of(), parsed);
        return new Reply(200, adapter.handleRequest(route, variables, request, route.responseClass(), headers -> {}));
    }

    private Reply secured(HttpExchange exchange, String path, String body) throws IOException {
        String authorization = String.valueOf(exchange.getRequestHeaders().getFirst("Authorization"));
        if (path.equals("v1/oauth/tokens")) {
            return issueToken(authorization, form(body));
        }
        if (!authorization.startsWith("Bearer ") || !tokens.contains(authorization.substring("Bearer ".length()))) {
            throw new NotAuthorizedException("The bearer token is missing or unknown");
        }
        if (path.equals("v1/config")) {
            var config = (ConfigResponse) open(exchange, path, body).body;
            return new Reply(200, ConfigResponse.builder().withEndpoints(config.endpoints()).withOverride("prefix", PREFIX).build());
        }
        if (!path.startsWith("v1/" + PREFIX + "/")) {
            throw new IllegalArgumentException("The path lacks the prefix that v1/config gives: " + path);
        }
        return open(exchange, path.replaceFirst(PREFIX + "/", ""), body);
    }

    /** OAuth lets a client name itself in the form or in a Basic header. */
    private Reply issueToken(String authorization, Map<String, String> form) {
        String basic = "Basic " + Base64.getEncoder().encodeToString(credential.getBytes(StandardCharsets.UTF_8));
        if (!"client_credentials".equals(form.get("grant_type"))) {
            return new Reply(400, Map.of("error", "unsupported_grant_type"));
        }
        if (!authorization.equals(basic) && !credential.equals(form.get("client_id") + ":" + form.get("client_secret"))) {
            return new Reply(401, Map.of("error", "invalid_client", "error_description", "Unknown client or wrong secret"));
        }
        String token = UUID.randomUUID().toString();
        tokens.add(token);
        String type = "urn:ietf:params:oauth:token-type:access_token";
        return new Reply(200, Map.of("access_token", token, "token_type", "bearer", "expires_in", 3600, "issued_token_type", type));
    }

    private static Map<String, String> form(String text) {
        return text == null || text.isEmpty() ? Map.of() : RESTUtil.decodeFormData(text);
    }

    /** Files are copied, not merged: the commits are a compaction's, and no Parquet library is needed. */
    private static void maintain(Table table) throws IOException {
        if (table.currentSnapshot() == null) {
            return;
        }
        long snapshot = table.currentSnapshot().snapshotId();
        var rewrite = table.newRewrite().validateFromSnapshot(snapshot);
        boolean hasFiles = false;
        try (var tasks = table.newScan().useSnapshot(snapshot).includeColumnStats().planFiles()) {
            for (var task : tasks) {
                DataFile old = task.file();
                String path = table.locationProvider().newDataLocation("rewritten-" + UUID.randomUUID() + ".parquet");
                try (var from = table.io().newInputFile(old.location()).newStream();
                        var to = table.io().newOutputFile(path).create()) {
                    from.transferTo(to);
                }
                rewrite.deleteFile(old).addFile(DataFiles.builder(task.spec()).copy(old).withPath(path).build());
                hasFiles = true;
            }
        }
        if (hasFiles) {
            rewrite.commit();
        }
        table.rewriteManifests().clusterBy(file -> 0).commit();
        table.expireSnapshots().expireOlderThan(Long.MAX_VALUE).retainLast(1).commit();
    }
}
