# Stands in for prom/prometheus with Debian's build: the same user, entrypoint and paths.
FROM fedrig-stand-in-debian
RUN apt-get update -qq && cd /tmp && apt-get download prometheus \
    && dpkg --extract prometheus_*.deb . && cp -r usr/bin usr/share /usr/ \
    && rm -rf /tmp/* /var/lib/apt/lists/* \
    && install --directory --owner nobody /prometheus
USER nobody
WORKDIR /prometheus
VOLUME /prometheus
EXPOSE 9090
ENTRYPOINT ["/bin/prometheus"]
CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
