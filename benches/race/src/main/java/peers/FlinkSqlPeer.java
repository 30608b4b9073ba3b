package peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.dynatrace.hash4j.hashing.Hashing;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.types.Row;
import org.apache.flink.util.Collector;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;

/** The job in Flink SQL, with an OVER window for each length. README.md says where its meaning differs. */
public final class FlinkSqlPeer {
    private static final String SOURCE = """
            CREATE TABLE events (
              event_id STRING, event_type STRING, user_id STRING, device_id STRING, item_id STRING,
              extra MAP<STRING, STRING>, arrival AS PROCTIME()
            ) WITH (
              'connector' = 'kafka', 'topic' = '%s', 'properties.bootstrap.servers' = '%s', 'properties.group.id' = '%s',
              'scan.startup.mode' = 'earliest-offset', 'format' = 'avro-confluent', 'avro-confluent.url' = '%s' %s
            )""";

    private static final String FEATURES = """
            WITH kept AS (
              SELECT event_id, arrival, COALESCE(NULLIF(user_id, ''), device_id) AS who,
                CASE WHEN event_type = 'item_exposure' THEN 10 ELSE 0 END AS exposure,
                CASE WHEN event_type IN ('item_click', 'click_item', 'productClick') THEN 1 ELSE 0 END AS click,
                CASE WHEN event_type = 'add_to_cart' THEN 1 ELSE 0 END AS cart,
                CASE WHEN event_type = 'order' THEN 1 ELSE 0 END AS purchase,
                item_id, TRY_CAST(extra['price'] AS DOUBLE) AS price, TRY_CAST(extra['duration_ms'] AS DOUBLE) AS dwell
              FROM events
              WHERE event_type IN ('item_click', 'click_item', 'productClick', 'add_to_cart', 'order')
                OR event_type = 'item_exposure' AND is_sampled(event_id)
            ), once AS (
              SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY event_id ORDER BY arrival) AS nth FROM kept)
              WHERE nth = 1
            ), with_5m AS (
              SELECT *, SUM(exposure) OVER w AS exposures_5m, SUM(click) OVER w AS clicks_5m
              FROM once WINDOW w AS (PARTITION BY who ORDER BY arrival RANGE INTERVAL '5' MINUTE PRECEDING)
            ), with_1h AS (
              SELECT *, SUM(exposure) OVER w AS exposures_1h, SUM(click) OVER w AS clicks_1h, SUM(cart) OVER w AS carts_1h,
                AVG(CASE WHEN click = 1 THEN dwell END) OVER w AS dwell_1h
              FROM with_5m WINDOW w AS (PARTITION BY who ORDER BY arrival RANGE INTERVAL '1' HOUR PRECEDING)
            ), with_24h AS (
              SELECT *, SUM(exposure) OVER w AS exposures_24h, SUM(click) OVER w AS clicks_24h,
                SUM(cart) OVER w AS carts_24h, SUM(purchase) OVER w AS orders_24h, SUM(purchase * price) OVER w AS spend_24h,
                AVG(CASE WHEN click = 1 THEN dwell END) OVER w AS dwell_24h,
                LAST_VALUE(CASE WHEN click = 1 THEN item_id END) OVER w AS last_item_24h
              FROM with_1h WINDOW w AS (PARTITION BY who ORDER BY arrival RANGE INTERVAL '1' DAY PRECEDING)
            )
            SELECT who, exposures_5m, exposures_1h, exposures_24h, clicks_5m, clicks_1h, clicks_24h, carts_1h, carts_24h,
              orders_24h, SUM(purchase) OVER w AS orders_7d, spend_24h, SUM(purchase * price) OVER w AS spend_7d,
              dwell_1h, dwell_24h, last_item_24h,
              LEAST(1e0, (clicks_1h + 1e0) / (exposures_1h + 20)) AS ctr_1h,
              LEAST(1e0, (clicks_24h + 1e0) / (exposures_24h + 20)) AS ctr_24h
            FROM with_24h WINDOW w AS (PARTITION BY who ORDER BY arrival RANGE INTERVAL '7' DAY PRECEDING)""";

    public static void main(String[] arguments) throws Exception {
        Settings settings = Settings.parse(arguments);
        StreamExecutionEnvironment flink = FlinkPeer.environment(settings);
        StreamTableEnvironment sql = StreamTableEnvironment.create(flink);
        sql.getConfig().set("table.exec.state.ttl", "24 h");
        sql.createTemporarySystemFunction("is_sampled", IsSampled.class);
        StringBuilder consumer = new StringBuilder();
        Settings.consumer().forEach((key, value) -> consumer.append(", 'properties.%s' = '%s'".formatted(key, value)));
        sql.executeSql(SOURCE.formatted(String.join(";", settings.topics()), settings.get("brokers"), settings.get("name"),
                settings.get("registry"), consumer));
        sql.toDataStream(sql.sqlQuery(FEATURES)).process(new Store(settings), Types.VOID);
        flink.execute(settings.get("name"));
    }

    public static final class IsSampled extends ScalarFunction {
        public Boolean eval(String id) {
            return Long.compareUnsigned(Hashing.xxh3_64().hashBytesToLong(id.getBytes(UTF_8)), Decoder.SAMPLE_BELOW) < 0;
        }
    }

    /** Writes each user's latest row as often as the other peers do. */
    private static final class Store extends ProcessFunction<Row, Void> {
        private final Settings settings;
        private final Map<String, Row> latest = new HashMap<>();
        private transient Jedis redis;

        Store(Settings settings) {
            this.settings = settings;
        }

        @Override
        public void open(OpenContext context) {
            redis = new Jedis(HostAndPort.from(settings.get("redis")));
            ((StreamingRuntimeContext) getRuntimeContext()).getProcessingTimeService()
                    .scheduleWithFixedDelay(now -> flush(), Rows.FLUSH_MS, Rows.FLUSH_MS);
        }

        @Override
        public void processElement(Row row, Context context, Collector<Void> out) {
            latest.put(row.getFieldAs("who"), Row.copy(row));
        }

        private void flush() {
            try (Pipeline writes = redis.pipelined()) {
                latest.forEach((user, row) -> {
                    Map<String, String> fields = new HashMap<>();
                    for (String name : row.getFieldNames(true)) {
                        if (!name.equals("who") && row.getField(name) != null) fields.put(name, row.getField(name).toString());
                    }
                    writes.hset(settings.get("name") + ":user:" + user, fields);
                });
            }
            latest.clear();
        }
    }
}
