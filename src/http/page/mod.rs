//! The page's files, built into the binary. They load nothing from elsewhere, and the policy below holds them to that.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const FILES: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/main.js", "text/javascript; charset=utf-8", include_str!("main.js")),
    ("/page/charts.js", "text/javascript; charset=utf-8", include_str!("charts.js")),
    ("/page/panels.js", "text/javascript; charset=utf-8", include_str!("panels.js")),
    ("/page/text.js", "text/javascript; charset=utf-8", include_str!("text.js")),
];

pub fn routes() -> Router {
    FILES.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(path, get(async move || (headers, text)))
    })
}
