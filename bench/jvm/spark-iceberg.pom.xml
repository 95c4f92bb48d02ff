<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Only a list of jars: what Spark's distribution lacks for Kafka and Iceberg. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>tranche</groupId>
  <artifactId>spark-iceberg-jars</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql-kafka-0-10_2.13</artifactId><version>4.1.4</version></dependency>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-token-provider-kafka-0-10_2.13</artifactId><version>4.1.4</version></dependency>
    <dependency><groupId>org.apache.iceberg</groupId><artifactId>iceberg-spark-runtime-4.1_2.13</artifactId><version>1.12.0</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-clients</artifactId><version>3.9.2</version></dependency>
    <dependency><groupId>org.apache.commons</groupId><artifactId>commons-pool2</artifactId><version>2.13.1</version></dependency>
  </dependencies>
</project>
