<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- Builds nothing. It lists the jars of Iceberg's reference catalog, for Maven to fetch. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>tranche</groupId>
  <artifactId>test-iceberg</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency><groupId>org.apache.iceberg</groupId><artifactId>iceberg-core</artifactId><version>${jars.version}</version></dependency>
    <!-- RESTCatalogAdapter is published only among the tests. -->
    <dependency><groupId>org.apache.iceberg</groupId><artifactId>iceberg-core</artifactId><version>${jars.version}</version><classifier>tests</classifier></dependency>
    <dependency><groupId>org.apache.iceberg</groupId><artifactId>iceberg-aws</artifactId><version>${jars.version}</version></dependency>
    <dependency><groupId>org.apache.iceberg</groupId><artifactId>iceberg-aws-bundle</artifactId><version>${jars.version}</version></dependency>
    <dependency><groupId>org.xerial</groupId><artifactId>sqlite-jdbc</artifactId><version>3.50.3.0</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>2.0.18</version></dependency>
  </dependencies>
</project>
