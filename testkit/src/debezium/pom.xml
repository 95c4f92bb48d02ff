<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Builds nothing. It lists the jars of Debezium's connector, for Maven to fetch. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>tranche</groupId>
  <artifactId>test-debezium</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-postgres</artifactId>
      <version>${jars.version}</version>
    </dependency>
  </dependencies>
</project>
