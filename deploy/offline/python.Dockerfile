# Stands in for the slim Python image: root, no entrypoint, Python under /usr/local.
# It also holds conda-forge's CPU build of PyTorch, because PyTorch's own index is out of reach too.
# Many Flower apps need torchvision, and only conda-forge's build of it loads beside that PyTorch.
FROM fedrig-stand-in-debian
COPY micromamba /opt/micromamba
RUN /opt/micromamba create --yes --quiet --root-prefix /opt/mamba --prefix /opt/python \
        --ssl-verify "$SSL_CERT_FILE" --channel conda-forge python=3.12 pip pytorch-cpu torchvision \
    && rm -rf /opt/mamba /opt/micromamba /opt/python/include /usr/local \
    && ln -s /opt/python /usr/local
CMD ["python3"]
