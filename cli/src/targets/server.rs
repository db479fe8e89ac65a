//! A serial port behind a TCP server, which may pass bytes as they are, or speak telnet or RFC 2217.

use super::link::{TICK, is_timeout};
use anyhow::{Context, Error, Result, anyhow, bail};
use baremeter_protocol::bad;
use rfc2217::{Client, NotReady, PortSettings};
use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::{Duration, Instant},
};

const NEGOTIATION_PATIENCE: Duration = Duration::from_secs(5);
/// A server that speaks telnet, and has not answered our offer of RFC 2217 in this time, is taken to ignore it.
const OFFER_PATIENCE: Duration = Duration::from_millis(500);
/// IAC DONT COM-PORT-OPTION, which such a server should have sent.
const REFUSAL: [u8; 3] = [0xff, 0xfe, 44];
/// In RFC 2217, this baud rate asks for the port's own and changes nothing.
const ASK_FOR_BAUD: u32 = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Bytes as they are, unless the server starts by speaking telnet.
    Tcp,
    Telnet,
    /// Telnet, with the port's settings in our hands.
    Rfc2217,
}

impl Dialect {
    /// The dialect and the address in a `--port`, if it names a server. Labs often write it as a URL.
    pub fn of(port: &str) -> Option<(Self, &str)> {
        let (scheme, address) = port.split_once(':')?;
        let known = [("tcp", Self::Tcp), ("telnet", Self::Telnet), ("rfc2217", Self::Rfc2217)];
        let (_, dialect) = known.into_iter().find(|known| known.0.eq_ignore_ascii_case(scheme))?;
        Some((dialect, address.trim_start_matches("//")))
    }
}

pub struct Server {
    socket: TcpStream,
    settings: PortSettings,
    telnet: Option<Client>,
    has_spoken: bool,
    /// When to stop waiting for a telnet server's answer to the offer.
    offer_deadline: Option<Instant>,
    offer_patience: Duration,
    /// The port's bytes that have not been read yet.
    arrived: VecDeque<u8>,
}

fn connect(address: &str, patience: Duration) -> Result<TcpStream> {
    let mut stream = Err(anyhow!("{address} has no address"));
    for address in address.to_socket_addrs().map_err(|error| bad!("--port: {address}: {error}"))? {
        stream = stream.or_else(|_| TcpStream::connect_timeout(&address, patience).map_err(Error::from));
    }
    let stream = stream.with_context(|| format!("cannot reach the serial server at {address}"))?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TICK))?;
    Ok(stream)
}

/// Whether these bytes offer or ask for an option: IAC, then WILL, WONT, DO or DONT.
fn starts_as_telnet(bytes: &[u8]) -> bool {
    matches!(bytes, [0xff, 0xfb..=0xfe, 0..=49, ..])
}

impl Server {
    /// With no `baud`, the port keeps the rate that the server has given it.
    pub fn open(dialect: Dialect, address: &str, baud: Option<u32>, patience: Duration) -> Result<Self> {
        let settings = PortSettings { baud_rate: baud.unwrap_or(ASK_FOR_BAUD), ..PortSettings::default() };
        let telnet = (dialect != Dialect::Tcp).then(|| Client::new(settings));
        let socket = connect(address, patience)?;
        let patience = NEGOTIATION_PATIENCE.min(patience);
        let mut server = Self {
            socket,
            settings,
            telnet,
            has_spoken: false,
            offer_deadline: None,
            offer_patience: if dialect == Dialect::Rfc2217 {
                patience / 2
            } else {
                OFFER_PATIENCE.min(patience / 2)
            },
            arrived: VecDeque::new(),
        };
        let deadline = Instant::now() + patience;
        while let Some(Err(state)) = server.telnet.as_ref().map(Client::readiness) {
            let is_late = Instant::now() >= deadline;
            match state {
                NotReady::Negotiating if is_late => {
                    bail!(
                        "{address} does not answer as a telnet server; for a raw one use --port tcp:{address}"
                    )
                }
                NotReady::Refused if dialect == Dialect::Rfc2217 => {
                    bail!("{address} speaks telnet but not RFC 2217; use --port telnet:{address}")
                }
                NotReady::Refused => break,
                NotReady::Mismatched(_) => bail!("{address} does not set its port as asked: {state}"),
                // Some servers obey without a word.
                _ if is_late => break,
                _ => {}
            }
            match server.flush().and_then(|()| server.receive()) {
                Err(error) if !is_timeout(&error) => {
                    let said = String::from_utf8_lossy(server.arrived.make_contiguous());
                    bail!("{address} closed the connection; is its port in use? It said {:?}", said.trim())
                }
                _ => {}
            }
        }
        Ok(server)
    }

    /// The port's baud rate, if the server has said.
    pub fn baud(&self) -> Option<u32> {
        self.telnet.as_ref()?.reported_settings().baud_rate.filter(|&baud| baud > 0)
    }

    /// Until the offer is answered, the client holds back all that we write.
    fn end_late_offer(&mut self) -> io::Result<()> {
        if self.offer_deadline.take_if(|deadline| Instant::now() >= *deadline).is_some()
            && let Some(telnet) = &mut self.telnet
            && matches!(telnet.readiness(), Err(NotReady::Negotiating))
        {
            self.arrived.extend(telnet.receive(&REFUSAL));
            return self.flush();
        }
        Ok(())
    }

    fn receive(&mut self) -> io::Result<()> {
        self.end_late_offer()?;
        let mut buffer = [0; 4096];
        let bytes = match self.socket.read(&mut buffer)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            count => &buffer[..count],
        };
        if !std::mem::replace(&mut self.has_spoken, true) && starts_as_telnet(bytes) {
            self.telnet.get_or_insert_with(|| Client::new(self.settings));
            self.offer_deadline = Some(Instant::now() + self.offer_patience);
        }
        match &mut self.telnet {
            Some(telnet) => {
                self.arrived.extend(telnet.receive(bytes));
                while telnet.poll_event().is_some() {}
            }
            None => self.arrived.extend(bytes),
        }
        self.flush()
    }
}

impl Read for Server {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.arrived.is_empty() {
            self.receive()?;
        }
        // All of it may have been telnet's own.
        if self.arrived.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.arrived.read(buffer) }
    }
}

impl Write for Server {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(telnet) = &mut self.telnet else { return self.socket.write(bytes) };
        telnet.write_data(bytes);
        self.flush().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&self.telnet.as_mut().map(Client::take_output).unwrap_or_default())
    }
}
